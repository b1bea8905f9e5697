"""A team's weeks, in a random order: no rating is lost, doubled, moved or asked twice, and verdicts stand.

`LLMEVAL_SEEDS=100-199` plays other weeks. Each takes most of a minute, so one is the default.
"""

import os
import shutil

import pytest

from tests.labels.team import Team, commit, git

FIRST, LAST = map(int, os.environ.get("LLMEVAL_SEEDS", "0-0").split("-"))
pytestmark = pytest.mark.skipif(
    shutil.which("git") is None or os.name != "posix", reason="needs git and kill"
)


@pytest.mark.parametrize("seed", range(FIRST, LAST + 1))
def test_a_teams_weeks(seed, cli, tmp_path, monkeypatch):
    (tmp_path / "repository").mkdir()
    monkeypatch.chdir(tmp_path / "repository")
    team = Team(seed, cli, tmp_path)
    labeling = [team.page, team.page, team.send_sheet, team.return_sheet, team.return_sheet]
    plan = [[team.new_candidate], [team.stop_early], [team.two_branches], [team.rerun]]
    plan += [
        [team.rename_and_sort],
        [team.rerun, team.rename_and_sort],
        [team.killed_page],
        [team.killed_merge],
    ]
    plan += [[team.correct], [team.merge_again], [team.adjudicate], *[labeling] * 7]
    team.random.shuffle(plan)
    try:
        for steps in [labeling, *plan, [team.adjudicate]]:
            team.do(*steps)
    except BaseException as error:
        error.add_note("\n".join(team.diary))
        raise

    def gates():
        finished = [
            cli("gate", *team.paths(pair), "--baseline", pair[0], "--candidate", pair[1])
            for pair, verdict in team.verdicts.items()
            if verdict
        ]
        return [(one.status, one.out) for one in finished]

    at_home = gates()
    assert at_home and {status for status, _ in at_home} <= {0, 3, 4}
    commit()
    git("clone", ".", tmp_path / "clone")
    shutil.rmtree(tmp_path / "repository" / "llmeval-labels")
    monkeypatch.chdir(tmp_path / "clone")
    assert gates() == at_home
