from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

from llmeval import add_labels, agreement, read_scores
from llmeval.labels.amend import amend_labels
from llmeval.labels.rating import Rating
from llmeval.labels.sheets import write_sheet
from llmeval.labels.stored import StoredLabels
from llmeval.labels.views import views_of
from llmeval.scores.columns import Layout
from llmeval.scores.formats.write import write_table


@pytest.fixture
def path(tmp_path):
    """Four responses, of which the first three were drawn."""
    rows = pd.DataFrame({"item": range(4), "model": "m", "label": None, "judge": 0.5, "prompt": [*"abcd"]})
    rows = rows.assign(
        response="Yes", draw_round=[1, 1, 1, 0], draw_prob_before=0, draw_prob=0.75, draw_order=1
    )
    write_table(rows, tmp_path / "scores.csv")
    return tmp_path / "scores.csv"


def rated(path, name, named=True, **columns):
    """A filled sheet, whose rater is named like its file."""
    sheet = path.parent / name
    sheet.unlink(missing_ok=True)
    write_sheet(read_scores(path).head(3), sheet, criteria=list(columns), ordered=True)
    write_table(pd.read_csv(sheet).assign(**columns, rater=sheet.stem if named else None), sheet)
    return sheet


def column(path, name="label", **options):
    return read_scores(path, **options)[name].fillna(-1).tolist()


def test_several_criteria_each_get_a_column(cli, path):
    done = cli("add-labels", path, rated(path, "s.csv", helpful=[5, 4, None], safe=["yes", "no", "yes"]))
    assert "2 labels of helpful" in done.out and "3 labels of safe" in done.out
    assert column(path, "helpful") == [5, 4, -1, -1] and column(path, label_column="safe") == [1, 0, 1, -1]
    assert column(path) == [-1] * 4
    done = cli("add-labels", path, rated(path, "t.csv", kind=[1, 1, "hm"]))
    assert done.status == 2 and "cannot read 'hm'" in done.err


def test_a_second_sheet_is_a_second_rater_until_someone_adjudicates(cli, path):
    first, second = rated(path, "ann.csv", label=[1, 1, 0]), rated(path, "bo.csv", label=[1, 0, 0])
    for sheet in (first, second, first):
        assert cli("add-labels", path, sheet).status == 0
    assert pd.read_csv(path)["label"].tolist()[:3] == [1, 0.5, 0] and len(StoredLabels([path]).history) == 6
    assert agreement(path).disputed["ratings"].tolist() == [{"ann": 1, "bo": 0}]

    final = path.with_name("final.csv")
    assert "ann 1, bo 0" in cli("agreement", path, "--out", final).out
    write_table(pd.read_csv(final).assign(label=0), final)
    for sheet in (final, rated(path, "cy.csv", label=[1, 1, 0])):
        assert cli("add-labels", path, sheet).status == 0
        assert column(path) == [1, 0, 0, -1]
    found = agreement(path)
    assert (found.n_ratings, found.n_settled, len(found.disputed)) == (9, 1, 0)


def test_sheets_without_names_are_one_raters(cli, path):
    first, second = rated(path, "a.csv", False, label=[1, 1, 0]), rated(path, "b.csv", False, label=[1, 0, 0])
    assert "--rater" in cli("add-labels", path, first, second).err
    cli("add-labels", path, first)
    assert cli("add-labels", path, rated(path, "c.csv", False, label=[1, 1, 0])).status == 0
    refused = cli("add-labels", path, second)
    assert refused.status == 2 and "--rater" in refused.err and "--replace" in refused.err
    assert column(path) == [1, 1, 0, -1] and len(StoredLabels([path]).history) == 3
    assert "ratings_by_rater" not in read_scores(path)

    cli("add-labels", path, second, "--rater", "bo")
    assert column(path) == [1, 0.5, 0, -1]
    assert agreement(path).disputed["ratings"].tolist() == [{"(no name)": 1, "bo": 0}]
    cli("add-labels", path, second, "--replace")
    assert column(path) == [1, 0, 0, -1]


def test_each_sheet_can_have_its_own_rater(cli, path):
    sheets = rated(path, "a.csv", False, label=[1, 1, 0]), rated(path, "b.csv", False, label=[1, 0, 0])
    assert cli("add-labels", path, *sheets, *["--rater", "x"] * 3).status == 2
    frame = add_labels(add_labels(read_scores(path), sheets[0], rater="ann"), sheets[1], rater="bo")
    cli("add-labels", path, *sheets, "--rater", "ann", "--rater", "bo")
    for table in (frame, read_scores(path, keep=())):
        assert table["label"][1] == 0.5 and table["ratings_by_rater"][1] == '{"ann": 1.0, "bo": 0.0}'


def test_replace_mends_ones_own_rating_and_overrules_others(cli, path):
    cli("add-labels", path, rated(path, "ann.csv", label=[1, 1, 0]), rated(path, "bo.csv", label=[1, 0, 0]))
    mended = rated(path, "ann.csv", label=[0, 1, 0])
    assert "--replace" in cli("add-labels", path, mended).err
    cli("add-labels", path, mended, "--replace")
    assert column(path) == [0.5, 0.5, 0, -1]
    cli("add-labels", path, rated(path, "lead.csv", label=[None, 1, 1]), "--replace")
    assert column(path) == [0.5, 1, 1, -1]


@pytest.mark.parametrize("texts", [{}, {"prompt": [*"ppqq"], "response": "Yes"}])
def test_a_table_with_a_row_for_each_rater_is_adjudicated_and_stays(cli, tmp_path, texts):
    rows = pd.DataFrame({"item": [1, 1, 2, 2], "rater": [*"abab"], "label": [1, 0, 1, 1]} | texts)
    write_table(rows, table := tmp_path / "rated.csv")
    before, final = table.read_bytes(), tmp_path / "final.csv"
    cli("agreement", table, "--out", final)
    write_table(pd.read_csv(final).assign(label=0), final)
    for _ in range(2):
        assert cli("add-labels", table, final).status == 0
        assert column(table, keep=()) == [0, 1] and table.read_bytes() == before
    assert agreement(table).n_ratings == 4 and agreement(table).disputed.empty


def test_a_copy_of_the_table_brings_no_criteria_along():
    rows = pd.DataFrame({"item": range(5), "judge": 1, "cost": [1, 2, 3, 4, None]})
    for labels in ([1, None, None, None, None], [1, 0, 1, 0, None]):
        table = read_scores(rows, labels=rows.assign(label=labels, cost=rows["cost"] + 1))
        assert table["cost"].equals(rows["cost"]) and table["label"].equals(pd.Series(labels, dtype=float))


def test_out_takes_the_ratings_along(cli, path):
    cli("add-labels", path, rated(path, "ann.csv", label=[1, 1, 0]))
    cli(
        "add-labels",
        path,
        rated(path, "bo.csv", label=[1, 0, 0]),
        "--out",
        out := path.with_name("n.parquet"),
    )
    assert agreement(out).n_ratings == 6 and column(path) == [1, 1, 0, -1]


@pytest.mark.parametrize("keep", [None, ()])
def test_stored_ratings_reach_every_reader(path, keep):
    views, store = views_of(read_scores(path)).hashes.tolist(), StoredLabels([path]).ratings
    given = [(0, "ann", 1), (0, "bo", 0), (1, "ann", 0), (1, "ann", 1), (2, "ann", None), (3, "ann", 1)]
    kept = store.add(Rating(views[row], "label", rater, value, "Hm.") for row, rater, value in given)
    store.add([Rating(views[0], "safe", "ann", 0)])
    assert column(path, keep=keep) == [0.5, 1, -1, -1]
    assert column(path, "known_label", keep=keep) == [-1, -1, -1, 1]
    assert column(path, "safe") == [0, -1, -1, -1]
    store.add([kept[3]._replace(withdrawn=True)])
    assert column(path, keep=keep) == [0.5, -1, -1, -1]
    write_table(pd.read_csv(path).assign(response="No"), path)
    assert column(path, keep=keep) == [-1] * 4


def test_a_label_typed_into_the_table_stays(cli, path):
    cli("add-labels", path, rated(path, "ann.csv", label=[1, 1, 0]), rated(path, "bo.csv", label=[1, 0, 0]))
    write_table(pd.read_csv(path).assign(label=[None, 1, 1, None]), path)
    assert column(path) == [-1, 1, 1, -1]


def test_ratings_of_a_table_without_texts_do_not_pass_to_its_successor(cli, saved):
    for name, label in (("mon.csv", 1), ("tue.csv", 0)):
        table = saved("item,judge,label\n1,0.5,\n")
        assert "known_label" not in read_scores(table)
        cli("add-labels", table, saved(f"item,label\n1,{label}\n", name), "--rater", name[:3])
        assert read_scores(table)["ratings_by_rater"].tolist() == [f'{{"{name[:3]}": {label:.1f}}}']


def test_tables_without_texts_keep_their_own_ratings_under_any_name(cli, saved):
    tables = {}
    for rater, judge in (("ann", 0.25), ("bo", 0.75)):
        tables[rater] = saved(f"item,model,judge\n1,new,{judge}\n2,new,0.5\n", f"{rater}.csv")
        assert "known_label" not in read_scores(tables[rater])
        cli("add-labels", tables[rater], saved("item,label\n1,1\n", "sheet.csv"), "--rater", rater)
    moved = tables["ann"].rename(tables["ann"].with_name("moved.csv"))
    write_table(pd.read_csv(moved)[::-1], moved)
    write_table(pd.read_csv(tables["bo"]).assign(judge_2=0.125), tables["bo"])
    assert read_scores(moved)["ratings_by_rater"][1] == '{"ann": 1.0}'
    cli("add-labels", tables["bo"], saved("item,label\n1,0\n", "sheet.csv"), "--rater", "cy")
    assert read_scores(tables["bo"])["ratings_by_rater"][0] == '{"bo": 1.0, "cy": 0.0}'
    assert column(tables["bo"]) == [0.5, -1] and column(moved) == [-1, 1]


def test_commands_at_once_keep_every_label(saved):
    table = saved("item,judge\n" + "".join(f"{item},0.5\n" for item in range(6)))
    sheets = [saved(f"item,label\n{item},1\n", f"{item}.csv") for item in range(6)]
    with ThreadPoolExecutor(6) as threads:
        list(threads.map(lambda sheet: amend_labels([table], [sheet], Layout({})), sheets))
    assert pd.read_csv(table)["label"].count() == 6 and not list(table.parent.glob(".*"))


def test_nothing_is_overwritten(cli, path):
    sheet, other = rated(path, "a.csv", label=[1, 1, 0]), rated(path, "b.csv", label=[0, 0, 0])
    path.chmod(0o444)
    before = path.read_bytes(), other.read_bytes()
    assert "may hold labels" in cli("add-labels", path, sheet, "--out", other).err
    assert "read-only" in cli("add-labels", path, sheet).err
    assert before == (path.read_bytes(), other.read_bytes()) and not StoredLabels([path]).folders


@pytest.mark.parametrize("names", ["mm", "ab"])
def test_two_runs_take_one_sheet(cli, path, names):
    runs = [path.parent / "mon", path.parent / "tue"]
    for run, model, last in zip(runs, names, ["Yes", "No"], strict=True):
        rows = read_scores(path).assign(model=model, response=["Yes", "Yes", last, "Yes"])
        write_table(rows, run / "scores.parquet")
    both = read_scores(*runs)
    sheet = path.with_name("s.csv")
    assert write_sheet(both[both["draw_round"] > 0], sheet) == 4
    write_table(pd.read_csv(sheet).assign(label=lambda lines: lines["response"]), sheet)
    assert cli("add-labels", *runs, sheet).status == 0
    assert [column(run) for run in runs] == [[1, 1, 1, -1], [1, 1, 0, -1]]
    assert len(StoredLabels(runs).history) == 4
