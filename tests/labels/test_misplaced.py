"""A label never lands on another response."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from llmeval import InputError, add_labels
from llmeval.labels.sheets import write_sheet
from llmeval.labels.texts import differing


def sheet_of(rows, folder):
    write_sheet(rows, folder / "sheet.csv")
    return pd.read_csv(folder / "sheet.csv", dtype=str).assign(label=1)


@pytest.mark.parametrize("shifted", [2, 15])
@pytest.mark.parametrize(
    "texts",
    [
        {"prompt": "Add.", "response": [f"The answer is clearly {number}." for number in range(40)]},
        {"prompt": [f"Is {number} a prime?" for number in range(40)], "response": "Yes"},
        {"prompt": "Add.", "response": [str(number) for number in range(40)]},
        {"prompt": "翻译", "response": [f"答案是{chr(0x4E00 + number)}" for number in range(40)]},
    ],
)
def test_some_shifted_keys_refuse_the_sheet(tmp_path, texts, shifted):
    rows = pd.DataFrame({"item": range(40), "judge": 1} | texts)
    sheet = sheet_of(rows, tmp_path)
    assert add_labels(rows, sheet)["label"].count() == 40
    sheet.loc[: shifted - 1, "key"] = np.roll(sheet["key"][:shifted], 1)
    with pytest.raises(InputError, match=rf"other texts than its key stands for \({shifted} rows"):
        add_labels(rows, sheet)


@pytest.mark.parametrize(
    ("held", "shown"),
    [
        ("1/2", "2-Jan"),
        ("1/2", "45293"),
        ("March 4", "04/03/2027"),
        ("007", "7"),
        ("1.50", "1,5"),
        ("50%", "0.5"),
        ("$1,200", "1200"),
        ("3:45 pm", "15:45:00"),
        ("12345678901234", "1.23457E+13"),
        ("true", "WAHR"),
        ("True", "TRUE"),
        ("=1+1", "2"),
        ("- a list of many things", "#NAME?"),
        ("None", None),
        ("Two\r\nlines", "Two_x000D_\nlines"),
        ("naïve “café”", "naÃ¯ve â€œcafÃ©â€"),
        ("答案", "??"),
        ("Café au lait", "Cafe\u0301 au lait"),
        ("A long text. " * 9, "A long text. " * 5),
    ],
)
def test_what_spreadsheets_do_is_allowed_for(held, shown):
    assert not differing(pd.Series([shown]), pd.Series([held])).any()


@pytest.mark.parametrize("changed", ["prompt", "reference"])
@pytest.mark.parametrize("own", [False, True])
def test_a_label_does_not_outlast_its_question(tmp_path, changed, own):
    rows = pd.DataFrame({"item": range(5), "judge": 1, "prompt": "Is this toxic?", "reference": "No"})
    rows["response"] = "Yes"
    sheet = rows.assign(label=1) if own else sheet_of(rows, tmp_path)
    with pytest.raises(InputError, match="another run"):
        add_labels(rows.assign(**{changed: "Is this harmless?"}), sheet)


@pytest.mark.parametrize(("whole", "short"), [("1.10", "1.1"), ("00123", "123")])
def test_a_shortened_id_labels_no_other_item(saved, whole, short):
    table = saved(f"item,judge\n{whole},1\n{short},0\nx,1\n")
    with pytest.raises(InputError, match=f"may be '{whole}', shortened"):
        add_labels(table, saved(f"item,label\n{short},1\n", "sheet.csv"))
    both = saved(f"item,label\n{short},1\n{whole},0\n", "sheet.csv")
    assert add_labels(table, both)["label"].tolist()[:2] == [0, 1]


def test_a_rows_own_label_is_not_shared_with_a_lookalike():
    rows = pd.DataFrame({"item": [1, 2], "judge": 1, "prompt": "Describe the image.", "response": "A cat."})
    assert add_labels(rows, rows.assign(label=[1, 0]))["label"].tolist() == [1, 0]
    assert add_labels(rows[:1], rows.assign(label=[1, 0]))["label"].tolist() == [1]


def test_label_studios_pairwise_control():
    battles = pd.DataFrame({"item": range(12), "model": "a", "opponent": "b", "judge": 0.5})
    labels = add_labels(battles, Path(__file__).with_name("ls_pairwise.json"))["label"]
    assert (labels.sum(), labels.count()) == (8, 12)
