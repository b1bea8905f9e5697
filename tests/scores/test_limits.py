import gzip
import json
import zipfile

import pytest
from openpyxl import Workbook

from llmeval import InputError, read_scores
from llmeval.scores.formats import files, limits


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "json", "parquet", "xlsx"])
def test_a_gzip_bomb(saved, monkeypatch, suffix):
    monkeypatch.setattr(limits, "_ALWAYS_UNPACKED", 10**6)
    with pytest.raises(InputError, match=r"more than 200 times its size.*unpack it"):
        read_scores(saved(gzip.compress(b"1" * 10**6) * 5, f"bomb.{suffix}.gz"))


@pytest.mark.parametrize(("name", "member"), [("a.xlsx", "xl/workbook.xml"), ("a.eval", "header.json")])
def test_a_zip_bomb(tmp_path, monkeypatch, name, member):
    monkeypatch.setattr(limits, "_ALWAYS_UNPACKED", 10**6)
    with zipfile.ZipFile(tmp_path / name, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(member, " " * 5 * 10**6)
    with pytest.raises(InputError, match="more than 200 times its size"):
        read_scores(tmp_path / name)


def test_a_large_file_that_packs_as_usual_is_read(saved, monkeypatch):
    monkeypatch.setattr(limits, "_ALWAYS_UNPACKED", 1000)
    text = "item,label\n" + "".join(f"{n},1\n" for n in range(1000))
    assert len(read_scores(saved(gzip.compress(text.encode()), "a.csv.gz"))) == 1000


def test_a_far_cell_in_a_workbook(tmp_path):
    book = Workbook()
    book.active["A1"], book.active["XFD1"], book.active["A1000000"] = "label", "x", 1
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(InputError, match="far cells"):
        read_scores(tmp_path / "a.xlsx")


def test_too_many_columns(saved):
    names = [f"c{n}" for n in range(limits.MOST_COLUMNS + 1)]
    for path in (saved(",".join(names) + "\n"), saved(json.dumps([{name: 1} for name in names]), "a.json")):
        with pytest.raises(InputError, match="16,385 columns"):
            read_scores(path)


def test_running_out_of_memory_names_the_file(saved, monkeypatch):
    monkeypatch.setattr(files, "read_delimited", lambda *_: bytearray(2**62))
    with pytest.raises(InputError, match=r"scores\.csv does not fit in memory"):
        read_scores(saved("label\n1\n"))
