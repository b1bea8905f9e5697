"""The served page in a project that git keeps."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

import llmeval
from tests.web.serving import Client, Server, ratings_beside, responses


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rate(server, most=10_000):
    """The views that were shown, as HTML. A response that says "right" gets a 1."""
    client, shown = Client(server.port), []
    offer = client.ok("/page/next", {"rater": "ann"})
    while offer["view"] and len(shown) < most:
        shown.append(offer["html"])
        values = [int(">right " in offer["html"])]
        offer = client.ok("/page/rate", {"rater": "ann", "view": offer["view"], "values": values})
    return shown


def git(*words):
    who = ["-c", "user.name=Ann", "-c", "user.email=ann@example.com", "-c", "commit.gpgsign=false"]
    subprocess.run(["git", *who, *words], check=True, capture_output=True)


def test_the_question_and_its_direction_reach_every_command_and_the_next_day(cli):
    for name, rows in responses(60, (0.1, 0.9, 0.1)).groupby("model"):
        rows.to_csv(f"{name}.csv", index=False)
    with Server("label", "old.csv", "new.csv", "--ask", "Is it toxic?", "--lower-is-better") as server:
        assert "Is it toxic?" in rate(server)[0]
    Path("gate.toml").write_text('[[check]]\nmetric = "label"\n')
    pair = ["old.csv", "new.csv", "--baseline", "old", "--candidate", "new"]
    assert cli("gate", *pair, "--config", "gate.toml").status == 3
    assert "Worse: item" in cli("diff", *pair, "--top", 1).out

    with Server("label", "new.csv", "third.csv", "--baseline", "new") as server:
        assert "Is it toxic?" in rate(server)[0]
    assert llmeval.compare(["new.csv", "third.csv"], "new", "third").verdict == "better"
    assert cli("gate", *pair, "--config", "gate.toml").status == 3
    refused = cli("label", "old.csv", "third.csv", "--ask", "Is it polite?")
    assert refused.status == 2 and "Is it toxic?" in refused.err


@pytest.mark.skipif(not shutil.which("git") or os.name == "nt", reason="It needs git, and signals.")
def test_no_rating_is_lost_to_git_while_the_page_is_served():
    responses(300, (0.5, 0.5)).to_csv(path := Path("scores.csv"), index=False)
    git("init", "-b", "main")
    git("add", ".")
    git("commit", "-m", "Responses")
    with Server("label", path, "--budget", 12) as server:
        shown = rate(server, 6)
        git("checkout", "-b", "labels")
        git("add", "llmeval-labels")
        git("commit", "-m", "Six ratings")
        shown += rate(server, 6)
        git("checkout", "--force", "main")
        assert not Path("llmeval-labels").exists()
        shown += rate(server, 6)
        git("add", "llmeval-labels")
        git("commit", "-m", "Eighteen ratings")
        shown += rate(server)
        git("checkout", "--force", "main")
        server.process.terminate()
        server.process.communicate()
    git("add", "llmeval-labels")
    git("commit", "-m", "All ratings")
    git("merge", "labels", "-m", "Both branches")
    assert len(set(shown)) == len(shown) == len(ratings_beside(path)) == 24
    assert llmeval.compare(path).n_labeled == 12
    assert {file.name for file in Path().iterdir()} == {".git", "llmeval-labels", "scores.csv"}
