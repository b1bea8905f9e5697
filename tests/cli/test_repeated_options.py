import pytest
from typer.main import get_command

from llmeval.cli.main import build_app


def single_options(command, words=()):
    for name, member in getattr(command, "commands", {}).items():
        yield from single_options(member, (*words, name))
    for option in command.params if words else ():
        if option.param_type_name == "option" and not option.multiple:
            yield words, [option.opts[0], *["1"] * (0 if option.is_flag else option.nargs)]


def test_no_command_lets_the_last_value_win(cli):
    last_of_each = dict(single_options(get_command(build_app())))
    assert ("ab", "status") in last_of_each
    for words, option in last_of_each.items():
        done = cli(*words, *option, *option)
        assert done.status == 2 and option[0] in done.err and "more than once" in done.err, words


@pytest.mark.parametrize(
    "options",
    [
        "--label-column a --label-column=b",
        "--candidate a --candidate b",
        "--higher-is-better --lower-is-better",
    ],
)
def test_contradicting_options(cli, options):
    assert "more than once" in cli("compare", "scores.csv", *options.split()).err


def test_a_repeatable_option_keeps_each_value(cli, tmp_path):
    (path := tmp_path / "t.csv").write_text("label,a,b\n" + "1,0.9,0.8\n0,0.2,0.1\n" * 10)
    assert cli("estimate", path, "--judge-column", "a", "--judge-column", "b").status == 0
