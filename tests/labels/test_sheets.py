import json
from unittest.mock import ANY

import pandas as pd
import pytest

from llmeval import InputError, add_labels, read_scores
from llmeval.labels.sheets import open_sheet, row_keys, write_sheet
from llmeval.scores.formats.write import write_table


def read_excel(path):
    return pd.read_excel(path, engine="openpyxl")


def labels(table):
    return table["label"].fillna(-1).tolist()


def test_keys_are_fixed_by_the_ids(table):
    keys = row_keys(table)
    assert keys.is_unique and keys.str.fullmatch("k[0-9a-f]{16}").all()
    assert row_keys(table.assign(sample=0, judge=1.0)[::-1]).sort_index().equals(keys)
    for change in ({"sample": 1}, {"task": "t"}, {"opponent": "o"}):
        assert not row_keys(table.assign(**change)).isin(keys).any()


@pytest.mark.parametrize(("suffix", "read"), [("csv", pd.read_csv), ("xlsx", read_excel)])
def test_a_blind_sheet_comes_back(tmp_path, table, suffix, read):
    write_sheet(table, path := tmp_path / f"sheet.{suffix}")
    write_sheet(table, path)
    sheet = read(path)
    assert list(sheet) == ["key", "prompt", "response", "label"] and sheet["label"].isna().all()
    sheet["label"] = ["no" if "Eleven" in text else "Yes" for text in sheet["response"]]
    write_table(sheet, path)
    assert labels(add_labels(table, path)) == [1, 1, 0, 1]
    before = path.read_bytes()
    with pytest.raises(InputError, match="already holds"):
        write_sheet(table, path)
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    "text", ["key,label\nk1,unsure\n", "item,judge,label\n1,0.5,\n", "key,label,note\nk1,,hm\n"]
)
def test_other_work_is_never_overwritten(saved, table, text):
    with pytest.raises(InputError, match="already holds"):
        write_sheet(table, saved(text))


def test_the_order_depends_on_the_seed_alone(tmp_path):
    rows = pd.DataFrame({"item": range(30), "prompt": "p", "response": "r"})

    def order(rows, seed):
        write_sheet(rows, tmp_path / "sheet.csv", seed)
        return pd.read_csv(tmp_path / "sheet.csv")["key"].str.partition("-")[0].tolist()

    assert order(rows, 0) == order(rows[::-1], 0) != order(rows, 1)
    assert order(rows, 0) != row_keys(rows).tolist()


def test_a_long_response_spills_over(tmp_path, table):
    write_sheet(table.head(1).assign(response="ab" * 20_000), tmp_path / "sheet.xlsx")
    assert "".join(read_excel(tmp_path / "sheet.xlsx").filter(like="response").iloc[0]) == "ab" * 20_000


def annotation(kind, value, name="verdict", **more):
    return {"result": [{"from_name": name, "type": kind, "value": {kind: value}}], **more}


def test_label_studio_json(tmp_path, table):
    write_sheet(table, path := tmp_path / "tasks.json")
    write_sheet(table, path)
    tasks = {task["data"]["key"].partition("-")[0]: task for task in json.loads(path.read_text())}
    assert all(list(task["data"]) == ["key", "prompt", "response"] for task in tasks.values())
    _, second, third, fourth = (tasks[key] for key in row_keys(table))
    second["annotations"] = [
        annotation("choices", ["Wrong"]),
        annotation("choices", ["Correct"], ground_truth=True),
    ]
    third["annotations"] = [annotation("number", 0), annotation("textarea", ["Hm."], "note")]
    fourth["annotations"] = [annotation("choices", ["Correct"], was_cancelled=True)]
    path.write_text(json.dumps(list(tasks.values())))
    assert labels(add_labels(table, path)) == [1, 1, 0, -1]


@pytest.mark.parametrize("suffix", ["json", "csv"])
@pytest.mark.parametrize(
    ("answer", "value"), [("Correct", 1), ([{"rating": 4}], 4), ([{"number": 0.5}], 0.5)]
)
def test_label_studio_flat(tmp_path, suffix, answer, value):
    row = {
        "item": 2,
        "model": "new",
        "id": 9,
        "annotator": 1,
        "annotation_id": 3,
        "lead_time": 2.5,
        "note": "Fine.",
    }
    write_table(pd.DataFrame([row | {"quality": answer}]), path := tmp_path / f"export.{suffix}")
    assert open_sheet(path).frame.to_dict("records") == [
        {"item": "2", "model": "new", "label": value, "rater": ANY}
    ]


def test_label_studio_with_several_questions(data_dir):
    with pytest.raises(InputError, match=r"turn1_user_intent.*--label-column"):
        open_sheet(data_dir / "logs/label_studio/multi_turn_chat_labeled_results.json")


def test_labels_that_match_nothing_are_reported(table, caplog):
    sheet = pd.DataFrame({"item": [2.0, 7, 2], "model": ["new", "new", "old"], "human": ["yes", "no", ""]})
    assert labels(read_scores(table, labels=sheet, label_column="human")) == [1, -1, -1, 1]
    assert "1 of 2 labels: row 1 (item '7', model 'new')" in caplog.text


@pytest.mark.parametrize(
    ("sheet", "message"),
    [
        ({"item": ["2"], "label": 1}, "ambiguous.*Add model"),
        ({"item": ["2", "2"], "model": "new", "label": [0, 1]}, "conflicting labels"),
        ({"item": ["007"], "model": "old", "label": 0}, "in conflict with the table"),
        ({"item": ["9"], "model": "old", "label": 0}, "made for this table"),
        ({"item": ["2", "007"], "model": "new", "task": ["a", "b"], "label": 0}, "apart by task"),
        ({"key": [None], "label": 0}, "no row to go to"),
        ({"item": ["2"], "model": "new", "label": 3}, "outside the bounds"),
    ],
)
def test_refused_sheets(table, sheet, message):
    with pytest.raises(InputError, match=message):
        read_scores(table, labels=pd.DataFrame(sheet), bounds=(0, 1))


def test_a_sheet_of_another_run_is_refused(table):
    sheet = pd.DataFrame({"key": row_keys(table), "response": "What the last release said.", "label": 1})
    with pytest.raises(InputError, match="another run"):
        add_labels(table, sheet)


def filled_sheet(rows, folder):
    write_sheet(rows, folder / "sheet.csv")
    return pd.read_csv(folder / "sheet.csv").assign(label=1)


@pytest.mark.parametrize("keep", [None, ()])
@pytest.mark.parametrize("shown", ["as written", "garbled", "removed"])
def test_labels_of_responses_that_changed_are_left_out(tmp_path, table, caplog, keep, shown):
    sheet = filled_sheet(table, tmp_path)
    if shown == "garbled":
        sheet["response"] = ["#NAME?", None, *sheet["response"][2:].str[:16]]
    if shown == "removed":
        del sheet["response"]
    table["response"] = table["response"] + ["", "\r\n", "!", "s"]
    write_table(table, path := tmp_path / "rerun.parquet")
    read = read_scores(path, labels=sheet, keep=keep)
    assert labels(read) == [1, 1, -1, -1] and ("response" in read) == (keep is None)
    assert "2 of 4 labels belong to other responses" in caplog.text and "model 'new'" in caplog.text
    assert "no random sample" not in caplog.text
    with pytest.raises(InputError, match="another run"):
        read_scores(table.assign(response="B"), labels=sheet, keep=keep)


@pytest.mark.parametrize(("changed", "kept"), [(1, 199), (2, 0), (80, 0)])
def test_the_responses_that_stayed_the_same_are_no_sample_of_a_model(tmp_path, changed, kept):
    rows = pd.DataFrame({"item": [*range(200), 0], "model": ["new"] * 200 + ["old"], "response": "A"})
    sheet = filled_sheet(rows, tmp_path)
    rows.loc[: changed - 1, "response"] = "B"
    assert add_labels(rows, sheet).groupby("model")["label"].count().to_dict() == {"new": kept, "old": 1}


def test_a_battle_whose_other_side_changed_takes_no_label(tmp_path, table, caplog):
    battles = table[2:].assign(opponent="old", opponent_response=["A", "B"])
    sheet = filled_sheet(battles, tmp_path)
    sheet["label"] = sheet["opponent_response"].isin(["A", "B"])
    assert labels(read_scores(battles, labels=sheet, keep=())) == [1, 1]
    rerun = read_scores(battles.assign(opponent_response="B"), labels=sheet, keep=())
    assert labels(rerun) == [-1, -1] and rerun["known_label"].fillna(-1).tolist() == [-1, 1]
    assert "1 of 2 labels" in caplog.text and "other 1 label would be no random sample" in caplog.text


def test_a_plain_sheet_is_checked_by_its_text(table, caplog):
    sheet = table[["item", "model"]].assign(label=1)
    sheet["response"] = ["It comes to two, I bel", "An appleâ€ is a fruit", "Twelve, of course.", "#NAME?"]
    assert labels(read_scores(table, labels=sheet, keep=())) == [1, 1, -1, -1]
    assert "1 of 4 labels belong to other responses" in caplog.text
    rerun, sheet = table.assign(response=["B", "1/2", "12", "A"]), sheet.assign(response=["B", 45293, 1, "A"])
    assert labels(add_labels(rerun, sheet)) == [1, 1, -1, -1]


def test_a_column_that_was_sorted_alone_is_refused(tmp_path, table):
    sheet = filled_sheet(table[:3], tmp_path)
    with pytest.raises(InputError, match="single column"):
        add_labels(table, sheet.assign(response=sheet["response"][[1, 2, 0]].array))


def test_a_failed_request_takes_no_label(table, caplog):
    table = table.assign(status=["ok", "failed", "ok", "ok"])
    assert labels(add_labels(table, table.assign(label=1))) == [1, -1, 1, 1]
    assert "1 label of failed requests" in caplog.text


def test_replace(table):
    assert labels(add_labels(table, table.head(1).assign(label=0), replace=True)) == [0, -1, -1, -1]
