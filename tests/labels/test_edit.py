import pandas as pd
import pytest

from llmeval import read_scores
from llmeval.labels import edit
from llmeval.scores.columns import Layout
from llmeval.scores.formats.write import write_table


@pytest.mark.parametrize("suffix", ["csv", "tsv", "jsonl", "parquet"])
def test_all_columns_are_written_at_once(tmp_path, table, monkeypatch, suffix):
    write_table(table, path := tmp_path / f"scores.{suffix}")
    writes, replacing = [], edit.replacing
    monkeypatch.setattr(edit, "replacing", lambda path: writes.append(path) or replacing(path))
    top = int(suffix.endswith("sv"))
    changes = {"label": {top + 2: 0}, "label_prob": {top + row: row / 4 for row in (1, 2, 3, 4)}, "more": {}}
    edit.edit_cells(path, Layout({}), {name: pd.Series(new) for name, new in changes.items()})
    read = read_scores(path)
    assert read["label"].fillna(-1).tolist() == [1, 0, -1, -1]
    assert read["label_prob"].tolist() == [0.25, 0.5, 0.75, 1]
    assert read["response"].equals(table["response"]) and writes == [path]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            "model;judge;label\n3.5;1;\n3.5;0,5;\n",
            "model;judge;label;label_prob\n3.5;1;1,1250;0,125\n3.5;0,5;;1,5e-05\n",
        ),
        ('judge,label\n1,\n"0,5",\n', 'judge,label,label_prob\n1,"1,1250","0,125"\n"0,5",,"1,5e-05"\n'),
        ("note;judge\n1,2;1\n;0.5\n", "note;judge;label;label_prob\n1,2;1;1.125;0.125\n;0.5;;1.5e-05\n"),
    ],
)
def test_a_file_keeps_its_decimal_mark(saved, before, after):
    path = saved(before)
    edit.edit_cells(
        path, Layout({}), {"label": pd.Series({2: 1.125}), "label_prob": pd.Series({2: 0.125, 3: 1.5e-5})}
    )
    assert path.read_text() == after
    read = read_scores(path)
    assert read["label"][0] == 1.125 and read["label_prob"].tolist() == [0.125, 1.5e-5]
