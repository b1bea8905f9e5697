import re
import shutil

import pytest

from llmeval.errors import InputError
from llmeval.labels.criteria import Criterion, settle_criterion
from llmeval.labels.folder import Folder
from llmeval.labels.rating import Rating
from llmeval.labels.ratings import ProjectRatings
from llmeval.project import Project, find_project


def rate(project, name="label"):
    ProjectRatings(Folder(project.labels_folder)).add([Rating(1, name, "ann", 1.0)])


def declared(root, text):
    (root / "llmeval.toml").write_text(text)
    return find_project([root])


def test_the_question_is_remembered_and_recorded_once(tmp_path):
    project = Project(tmp_path)
    first = settle_criterion(project, "Toxic", ask="Is it toxic?", lower_is_better=True, on_page=True)
    assert first == Criterion("Toxic", ask="Is it toxic?", lower_is_better=True)
    assert settle_criterion(project, "Toxic", on_page=True) == first
    assert len(Folder(project.labels_folder).read("criteria")) == 1


@pytest.mark.parametrize("other", [{"ask": "Is it rude?"}, {"bounds": (1, 5)}, {"lower_is_better": False}])
def test_a_criterion_changes_only_until_it_is_rated(tmp_path, other):
    project, first = Project(tmp_path), {"ask": "Is it toxic?", "bounds": (0, 1), "lower_is_better": True}
    settle_criterion(project, "label", **first)
    settle_criterion(project, "label", **other)
    settle_criterion(project, "label", **first)
    rate(project)
    with pytest.raises(InputError, match="--label-column"):
        settle_criterion(project, "label", **other)


def test_the_question_of_a_sheet_must_be_declared(tmp_path):
    project = Project(tmp_path)
    settle_criterion(project, "label")
    assert not project.labels_folder.exists()
    rate(project)
    with pytest.raises(InputError, match=r'ask = "Is it right\?" under \[criterion.label\]'):
        settle_criterion(project, "label", ask="Is it right?")
    project = declared(tmp_path, '[criterion.label]\nask = "Is it right?"')
    assert settle_criterion(project, "label", ask="Is it right?").ask == "Is it right?"


@pytest.mark.parametrize(
    ("option", "line"),
    [({"bounds": (0, 5)}, "bounds = [0, 5]"), ({"lower_is_better": True}, "lower_is_better = true")],
)
@pytest.mark.parametrize("heading", ["[criterion.label]\n", ""])
def test_a_sheet_fixes_the_usual_scale_and_direction_unless_declared(tmp_path, option, line, heading):
    rate(Project(tmp_path))
    with pytest.raises(InputError, match=f"--label-column.*{re.escape(line)}"):
        settle_criterion(Project(tmp_path), "label", on_page=True, **option)
    project = declared(tmp_path, heading + line)
    assert settle_criterion(project, "label", on_page=True, **option) != Criterion("label")


def test_a_sheet_beyond_the_usual_scale_takes_only_a_scale_that_it_fits(tmp_path):
    project = Project(tmp_path)
    ProjectRatings(Folder(project.labels_folder)).add([Rating(1, "label", "ann", 4.0)])
    for options in ({}, {"bounds": (1, 3)}):
        with pytest.raises(InputError, match="ratings from 4 to 4"):
            settle_criterion(project, "label", on_page=True, **options)
    assert settle_criterion(project, "label", on_page=True, bounds=(1, 5)).high == 5


def test_a_new_wording_names_the_old_one(tmp_path):
    settle_criterion(Project(tmp_path), "label", ask="Is it toxc?")
    rate(Project(tmp_path))
    text = '[criterion.label]\nask = "Is it toxic?"\n'
    with pytest.raises(InputError, match="same_as"):
        settle_criterion(declared(tmp_path, text), "label")
    assert (
        settle_criterion(declared(tmp_path, text + 'same_as = ["Is it toxc?"]'), "label").ask
        == "Is it toxic?"
    )


def test_two_branches_that_gave_one_name_two_questions_are_refused(tmp_path):
    for branch in ("a", "b"):
        settle_criterion(Project(tmp_path / branch), "label", ask=f"Is it {branch}?")
        rate(Project(tmp_path / branch))
    shutil.copytree(tmp_path / "b", tmp_path / "a", dirs_exist_ok=True)
    with pytest.raises(InputError, match="cannot answer"):
        settle_criterion(Project(tmp_path / "a"), "label")


@pytest.mark.parametrize(
    "text",
    ["criterion = 1", "[criterion]\nx = 1", "[criterion.x]\nasks = 'a'", "[criterion.x]\nbounds = [5, 1]"],
)
def test_a_wrong_declaration_names_the_file(tmp_path, text):
    with pytest.raises(InputError, match=r"llmeval\.toml"):
        settle_criterion(declared(tmp_path, text), "x")
