import os
import subprocess
import sys

import pandas as pd
import pytest

import llmeval
from llmeval.analysis.demo import MODELS, draw_table

HEAVY = ("pandas", "scipy", "datasets", "openai", "matplotlib", "dask")
OLD, NEW = MODELS


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("table") / "scores.csv"
    draw_table(n_items=500, n_labeled=100).to_csv(path, index=False)
    return path


def heavy_imports(*arguments):
    script = (
        "import atexit, sys; from llmeval.cli.main import main\n"
        f"atexit.register(lambda: print('loaded', *set({HEAVY}) & set(sys.modules))); main()"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, text=True, check=True
    )
    return done.stdout.splitlines()[-1].split()[1:]


def test_commands_load_only_what_they_need(path):
    assert heavy_imports("--help") == []
    assert (
        sorted(heavy_imports("estimate", path))
        == sorted(heavy_imports("compare", path))
        == ["pandas", "scipy"]
    )


def test_json_holds_the_python_results_fields(cli, path):
    rows = cli("estimate", path, "--by", "task", "--json").json()
    pd.testing.assert_frame_equal(pd.DataFrame(rows), llmeval.estimate(path, by="task"))
    result, printed = llmeval.compare(path, OLD, NEW), cli("compare", path, "--json").json()
    assert printed.keys() == vars(result).keys()
    assert (printed["low"], printed["verdict"]) == (result.low, "better")
    assert cli("rank", path, "--json").json()["models"][0]["model"] == NEW
    assert len(cli("diagnose", path, "--json").json()) == 2


@pytest.mark.parametrize(
    ("options", "status"),
    [([OLD], 0), ([NEW], 3), ([NEW, "--margin", "0.5"], 0), ([NEW, "--alternative", "greater"], 4)],
)
def test_the_gate_sets_the_exit_status(cli, path, options, status):
    assert cli("compare", path, "--baseline", *options).status == 0
    assert cli("compare", path, "--gate", "--baseline", *options).status == status


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["compare", "--baseline", "nobody"], f"Its models are: {OLD}, {NEW}"),
        (["compare", "--assume", "label-shift"], "Add --sequential"),
        (["compare", "--sequential", "--macro"], "takes no --macro"),
        (["compare", "--margin", "-1"], "0 or more"),
        (["estimate", "--by", "subject"], "no column 'subject'"),
        (["estimate", "--method", "best"], "is not one of"),
        (["estimate", "--bounds", "1", "5"], "outside the bounds"),
    ],
)
def test_bad_input_exits_2_with_one_message(cli, path, arguments, message):
    finished = cli(*arguments, path)
    assert (finished.status, finished.out) == (2, "")
    assert message in finished.err


@pytest.mark.parametrize("command", ["estimate", "compare", "rank", "diagnose"])
def test_a_models_name_cannot_drive_the_terminal(cli, path, tmp_path, command):
    table = pd.read_csv(path).replace({OLD: "\x1b[2J[bold]old"})
    table.to_parquet(tmp_path / "hostile.parquet")
    printed = cli(command, tmp_path / "hostile.parquet").out
    assert "\x1b" not in printed
    assert r"\x1b[2J[bold]old" in printed


def test_rank_writes_its_leaderboard_but_never_over_the_table(cli, path, tmp_path):
    assert cli("rank", path, "--out", tmp_path / "board.csv").status == 0
    assert pd.read_csv(tmp_path / "board.csv")["rank"].tolist()[:2] == [1, 2]
    assert cli("rank", path, "--out", path).status == 2


@pytest.mark.parametrize(
    ("task", "data", "responses", "reference"),
    [
        ("gsm8k", "gsm8k_test.jsonl", "gsm8k", "175b_verification"),
        ("aqua_rat", "aqua_rat_test.json", "aqua_rat", None),
    ],
)
def test_from_real_responses_to_intervals_that_hold_the_truth(
    cli, data_dir, tmp_path, task, data, responses, reference
):
    responses = data_dir / "responses" / f"{responses}.jsonl.gz"
    reference = reference or pd.read_json(responses, lines=True)["model"][0]
    run = ["run", task, "--data", data_dir / "tasks" / data, "--responses", responses, "--json"]
    truth = {row["model"]: row["estimate"] for row in cli(*run, "--out", tmp_path / "all").json()}
    scarce = cli(
        *run, "--judge", f"agreement:{reference}", "--keep-labels", 150, "--out", tmp_path / "few"
    ).json()
    for row in scarce:
        assert abs(row["estimate"] - truth[row["model"]]) < 3 * row["se"]
        assert (row["n_labeled"], bool(row["judges"])) == (150, row["model"] != reference)
    old, new = [model for model in truth if model != reference][:2]
    for look in ([], ["--sequential"]):
        result = cli(
            "compare", tmp_path / "few", "--baseline", old, "--candidate", new, "--json", *look
        ).json()
        assert result["low"] < truth[new] - truth[old] < result["high"]


def test_a_leaderboard_replaces_only_a_leaderboard(cli, path, tmp_path):
    out = tmp_path / "board.csv"
    assert [cli("rank", path, "--out", out).status for _ in range(2)] == [0, 0]
    out.write_text("item,label\n1,1\n")
    assert cli("rank", path, "--out", out).status == 2
    assert out.read_text() == "item,label\n1,1\n"


def test_a_name_that_the_output_cannot_encode_is_escaped(tmp_path):
    (tmp_path / "s.csv").write_text("model,label\n通义,1\n通义,0\n", encoding="utf-8")
    command = [sys.executable, "-m", "llmeval", "estimate", tmp_path / "s.csv"]
    done = subprocess.run(command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert done.returncode == 0 and rb"\u901a\u4e49" in done.stdout
