import pytest

from llmeval import InputError
from llmeval.checks.check import Check, read_checks


def test_a_file_and_dicts_give_the_same_checks(tmp_path):
    path = tmp_path / "gate.toml"
    text = '[[check]]\nmust_be = "better"\n[[check]]\nmetric = "cost"\nmargin = "10 %"\nbounds = [0, 2]\n'
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    cost = Check(metric="cost", lower_is_better=True, margin=0.1, relative=True, bounds=(0.0, 2.0))
    assert read_checks(path) == (Check(must_be="better"), cost)
    assert read_checks([{"metric": "cost", "margin": "10%", "bounds": (0, 2)}]) == (cost,)


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ({"metrc": "cost"}, "Did you mean metric"),
        ({"must_be": "good"}, "Choose one of"),
        ({"margin": "ten%"}, "margin must be a number"),
        ({"margin": "nan%"}, "margin must be a number"),
        ({"margin": -1}, "0 or more"),
        ({"margin": "100%"}, "would pass any"),
        ({"margin": 0.1, "must_be": "better"}, "takes none"),
        ({"quantile": 95}, "between 0 and 1"),
        ({"quantile": 0.5, "pass_at": 2}, "exclude each other"),
        ({"pass_all": 0}, "whole number"),
        ({"lower_is_better": "false"}, "true or false"),
        ({"by": ["a", "b"]}, "one name"),
        ({"bounds": [1, 0]}, "low then high"),
        ("label", "is a dict"),
    ],
)
def test_a_bad_check_is_named_by_its_place(written, message):
    with pytest.raises(InputError, match=f"Check 2: .*{message}"):
        read_checks([{}, written])


@pytest.mark.parametrize("text", ["", "[[checks]]\n", "alpha = 0.1\n[[check]]\n", "check = []"])
def test_a_file_must_hold_checks_and_nothing_else(tmp_path, text):
    (tmp_path / "gate.toml").write_text(text)
    with pytest.raises(InputError, match=r"gate.toml must hold checks"):
        read_checks(tmp_path / "gate.toml")
