import gzip
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from llmeval import InputError, read_scores
from llmeval.scores import duplicates
from llmeval.scores.formats.write import write_table
from llmeval.scores.schema import judge_columns, question_hash
from llmeval.scores.source import HEAD_ROWS

CLEAN = "item,model,label,judge\n1,a,1,0.5\n2,a,0,1234.25\n3,a,,0.125\n"
TYPED = {
    "semicolons": "item;model;label;judge\r\n1;a;WAHR;0,5\r\n2;a;FALSCH;1.234,25\r\n3;a;;0,125\r\n",
    "title": "\ufeffsep=,\nModel,mine\n\n Item , MODEL,Label,Judge\n"
    "1.0,a,Yes.,.5\n2.0,a ,no,1234.25\n3,a,n/a,.125",
    "tabs": "item\tmodel\tlabel\tjudge\t\n1\ta\tpass\t5e-1\n\t\t\t\n2\ta\tFAIL\t1,234.25\n3\ta\t \t0.125\n",
    "spaced": 'item, model, judge, label\n1, "a", 0.5, ✓\n2, a, 1234.25, ✗\n3, a, 0.125\n',
    "mysql": "item\tmodel\tlabel\tjudge\n1\ta\twon\t0.5\n2\ta\tlost\t1234.25\n3\ta\t\\N\t0.125\n",
    "stata": CLEAN.replace(",,", ",.,"),
    "joined": CLEAN + CLEAN + "Total,,1,1234.875\n",
}


@pytest.mark.parametrize("kind", TYPED)
def test_files_as_people_save_them(saved, kind):
    assert_frame_equal(
        read_scores(saved(TYPED[kind], "typed.csv")), read_scores(saved(CLEAN)), check_like=True
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("item,label\n", "no rows"),
        ("item,label\n1,1\n\n2,maybe\n", r"scores.csv, row 4, column 'label': cannot read 'maybe'"),
        ("label\n4\nyes\n", "cannot read 'yes'"),
        ('label\n"1,234"\n7\n', "cannot read '1,234'"),
        ("label,judge\n1,0.5\n0,failed\n", "cannot read 'failed'"),
        ("label,judge\n1,inf\n", "not finite"),
        ("item,label,judge\n1,1,0,5\n", "row 2 has 4 cells"),
        ("item,label,judge\n1,0.5\n", "row 2 has 2 cells"),
        ('label,note\n1,"open\n0,next\n', "row 2 has a quote"),
        ("label,Label\n1,0\n", "both 'label' and 'Label'"),
        ("item,human_ok,judge\n1,yes,0.5\n", "columns are: item, human_ok, judge.*--label-column"),
        ("item,x\n1,1\n", "no column 'label'.*--judge-column"),
        ("item,label\n1,1\n,0\n", "row 3, column 'item': the cell is empty"),
        ("item,label\n1.23457E+17,1\n", "lost digits"),
        ("item,label\n1,1\n2,1\n1.0,0\n", "row 2 and .*row 4 are both item '1'.*conflict in 'label'"),
        ("model,label\ngpt,1\nGPT,1\n", "only in letter case"),
        ("model,label\ngpt,1\ngpt.,1\n", "a final period"),
        ("model,label\ngpt,1\nｇｐｔ,1\n", "letter case or form"),
        ("model,opponent,label\na,b,1\nb,A,1\n", "row 3: the opponent 'A' differs"),
        ("item,old,new\n1,1,0\n", "a row for each item and model"),
        ('"item","label"\n"1",7,1\n', "row.names = FALSE"),
        ("label,label_prob\n1,1.5\n", "no probability"),
        ("label,label_prob\n1,0\n", "no chance"),
        ("label,weight\n1,-2\n", "no sampling weight"),
        ("label,status\n1,passed\n0,failed\n", "is a verdict"),
        ("label,status\n1,success\n0,failed\n0,failed\n", "row 3.*column 'status'.*lowest labels"),
        ("label,judge_x\n1,0.5\n0,ERROR\n1,ERROR\n0,ERROR\n", r"row 3 \(3 rows in all\), column 'judge_x'"),
        ("label\n1\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_bad_input_names_its_cause(saved, text, message):
    with pytest.raises(InputError, match=message):
        read_scores(saved(text))


@pytest.mark.parametrize("name", ["a.parquet", "a.xlsx", "a.csv.gz", "a.json", "a.jsonl", "a.eval", "a.pdf"])
def test_a_damaged_file_is_named(saved, name):
    with pytest.raises(InputError, match=name):
        read_scores(saved("{no table", name))


def test_bounds(saved):
    with pytest.raises(InputError, match=r"row 3, column 'stars': 7\.0 lies outside the bounds 1 to 5"):
        read_scores(saved("stars\n3\n7\n"), label_column="stars", bounds=(1, 5))


def test_ids_are_text():
    items = pd.Series([1, 1.0, "1", " 1.00", "007", "1.10", 2**60 + 1, "1e5", "1E+01"], dtype=object)
    table = read_scores(pd.DataFrame({"item": items, "label": 1, "sample": range(9)}))
    assert table["item"].tolist() == ["1", "1", "1", "1", "007", "1.10", str(2**60 + 1), "1e5", "10"]


def test_rows_without_items_are_neither_paired_nor_merged(saved, tmp_path):
    table = read_scores(saved("label\n1\n1\n", "a/run.csv"), saved("label\n0\n", "b/run.csv"))
    assert table.to_dict("list") == {"label": [1, 1, 0], "model": ["a/run", "a/run", "b/run"]}


def test_a_second_pass_changes_and_says_nothing(caplog):
    frame = pd.DataFrame(
        {
            "id": [1, 1, 2, 3],
            "OK": [True, True, False, None],
            "label": "A",
            "gpt": ["50%", "50%", "10%", ""],
            "judge_old": 0.5,
            "status": ["OK", "OK", "Failed", None],
        }
    )
    before = frame.copy()
    table = read_scores(frame, item_column="id", label_column="ok", judge_columns=["gpt"])
    assert len(caplog.records) == 2
    assert judge_columns(table) == ["judge_gpt"]
    np.testing.assert_array_equal(table[["label", "judge_gpt"]], [[1, 0.5], [np.nan] * 2, [np.nan] * 2])
    again = read_scores(table)
    assert_frame_equal(again, table)
    assert len(caplog.records) == 2
    again.loc[0, "label"] = 9
    assert table.loc[0, "label"] == 1
    assert_frame_equal(frame, before)


def test_an_empty_partition_gets_the_same_types(table):
    assert_frame_equal(read_scores(table.head(0), keep=()), read_scores(table, keep=()).head(0))


def test_pandas_types(table):
    typed = table.astype(
        {"model": "category", "label": "Int8", "judge": "float32[pyarrow]", "item": "string"}
    )
    assert_frame_equal(read_scores(typed.set_index("item")), read_scores(table), atol=1e-7)


def test_judge_scores_alone(caplog):
    assert read_scores(pd.DataFrame({"judge": [0.5], "topic": "law"}))["label"].isna().all()
    assert not caplog.records
    assert read_scores(pd.DataFrame({"judge": [0.5], "y": 1}), keep=())["label"].isna().all()
    assert "columns are: judge, y" in caplog.text


def test_text_is_no_judge():
    columns = {
        "judge_reasoning": ["Correct", "It drops a sign."],
        "judge_says": ["All is well.", "It drops a sign."],
        "judge_notes": [np.nan, np.nan],
        "judge_answer": ["4", "5"],
        "judge_b_reasoning": ["1", "0"],
        "Judge B": ["yes", None],
    }
    assert judge_columns(read_scores(pd.DataFrame(columns).assign(label=1))) == ["judge_answer", "judge_b"]


def test_verdicts_that_we_do_not_know_are_mentioned(saved, caplog):
    table = read_scores(saved("label,judge_harm\n1,safe\n0,unsafe\n"), keep=())
    assert judge_columns(table) == [] and "'judge_harm' holds words such as 'safe'" in caplog.text


def test_saved_row_numbers_are_no_conflict(saved):
    assert len(read_scores(saved(",item,label\n0,a,1\n1,a,1\n"))) == 1


def test_a_column_may_be_the_cluster_and_stay(table):
    read = read_scores(table.assign(topic="x"), cluster_column="item", task_column="topic", keep=["topic"])
    assert read["cluster"].equals(read["item"]) and read["task"].equals(read["topic"])


@pytest.mark.parametrize("suffix", ["csv", "tsv.gz", "jsonl", "parquet"])
def test_large_files_read_like_frames(tmp_path, suffix):
    size = HEAD_ROWS + 10
    frame = pd.DataFrame(
        {"item": range(size), "model": "2024-01-01", "label": np.nan, "judge": 1 / 3, "topic": 7}
    )
    frame["response"] = frame["judge_why"] = [f'Line {n},\n"two"' for n in range(size)]
    frame.loc[size - 1, "label"] = 1
    write_table(frame, path := tmp_path / f"t.{suffix}")
    assert_frame_equal(read_scores(path), read_scores(frame), check_exact=True)
    assert list(read_scores(path, keep=["topic"])) == ["item", "model", "label", "judge", "topic"]


@pytest.mark.parametrize("tail", ["\n\n", "item,label\n", "  \n", "x,1,,\n"])
def test_the_end_of_a_large_csv(saved, tail):
    text = "A title\n\nitem,label\n" + "".join(f"{n},1\n" for n in range(HEAD_ROWS + 5)) + tail
    assert len(read_scores(saved(text))) == HEAD_ROWS + 5 + tail.startswith("x")
    with pytest.raises(InputError, match=f"row {text.count(chr(10)) + 1}, column 'label'"):
        read_scores(saved(text + "last,what\n"))


def test_unused_parquet_columns_are_not_read(tmp_path, table):
    import pyarrow.parquet as pq

    table.to_parquet(path := tmp_path / "scores.parquet")
    text = pq.ParquetFile(path).metadata.row_group(0).column(5)
    with path.open("r+b") as file:
        file.seek(text.dictionary_page_offset)
        file.write(b"\xff" * text.total_compressed_size)
    assert len(read_scores(tmp_path, keep=())) == 4
    with pytest.raises(InputError, match="Cannot read"):
        read_scores(tmp_path)


@pytest.mark.parametrize("orient", ["records", "columns", "split", "table"])
def test_json_layouts(saved, table, orient):
    path = saved(gzip.compress(table.to_json(orient=orient).encode()), "t.json.gz")
    assert_frame_equal(read_scores(path, keep=()), read_scores(table, keep=()))


@given(st.lists(st.tuples(st.sampled_from(["a", "b", "é" * 70, "abcdefghi"]), st.integers(0, 3)), min_size=1))
def test_exactly_the_duplicates_are_dropped(rows):
    frame = pd.DataFrame(rows, columns=["item", "sample"]).assign(model="m", label=np.nan, opponent=None)
    expected = frame.drop_duplicates()[["item", "sample"]].reset_index(drop=True)
    assert_frame_equal(read_scores(frame)[["item", "sample"]], expected)


@given(
    st.lists(st.text("10. \t\u00a0+E１x", min_size=1, max_size=6).filter(str.strip), min_size=1, max_size=4)
)
def test_an_id_does_not_depend_on_its_neighbours(cells):
    def ids(items):
        return read_scores(pd.DataFrame({"item": items, "sample": range(len(items)), "label": 1}))[
            "item"
        ].tolist()

    assume(not any("E+" in cell for cell in cells))
    assert ids(cells) == ids([*cells, " untidy "])[:-1]


@pytest.mark.parametrize("dtype", [object, "Int64", "float", "str", "category"])
@pytest.mark.parametrize(
    ("cells", "conflict"), [([1, 2, 1], False), ([None, 2, None], False), ([1, 2, None], True)]
)
def test_a_blank_cell_equals_only_a_blank_one(dtype, cells, conflict):
    frame = pd.DataFrame({"item": [7, 8, 7], "label": 1, "extra": pd.Series(cells, dtype=dtype)})
    if conflict:
        with pytest.raises(InputError, match=r"row 0 and .*row 2 .*conflict in 'extra'"):
            read_scores(frame)
    else:
        assert read_scores(frame)["item"].tolist() == ["7", "8"]


def test_rows_share_a_code_exactly_when_they_share_their_ids():
    random = np.random.default_rng(0)
    ids = pd.DataFrame(random.integers(150, size=(200, 12)), columns=list("abcdefghijkl")).astype("str")
    ids = ids.mask(random.random(ids.shape) < 0.1).sample(400, replace=True, random_state=0)
    first = duplicates.first_rows(duplicates.id_codes(ids, list(ids)))
    np.testing.assert_array_equal(first != np.arange(400), ids.duplicated())


def test_a_misspelt_keyword_names_the_function(table):
    with pytest.raises(TypeError, match=r"read_scores\(\) got an unexpected keyword argument 'label_col'"):
        read_scores(table, label_col="ok")


def asking(model, questions, column, template="{}"):
    texts = [template.format(question) for question in questions]
    return pd.DataFrame({"item": range(len(texts)), "model": model, "label": 1, column: texts})


QUESTIONS = [f"What is {n} plus {n + 100}?" for n in range(12)]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("column", ["question", "question_hash", "prompt"])
@pytest.mark.parametrize("others", [QUESTIONS[::-1], [*QUESTIONS[:-1], "Who wrote Emma?"]])
def test_ids_that_name_different_questions(tmp_path, suffix, column, others):
    paths = [tmp_path / f"{model}.{suffix}" for model in "ab"]
    for path, questions in zip(paths, (QUESTIONS, others), strict=True):
        texts = list(map(question_hash, questions)) if column == "question_hash" else questions
        write_table(asking(path.stem, texts, column), path)
    with pytest.raises(InputError, match=rf"different questions in .*a\.{suffix}.* and .*b\.{suffix}"):
        read_scores(*paths, keep=())


def test_another_template_is_the_same_question():
    assert (
        len(read_scores(asking("a", QUESTIONS, "question"), asking("b", QUESTIONS, "question", " {}\n")))
        == 24
    )
    passages = [
        [
            " ".join(f"{side}{n}w{k}" for k in range(30)) + " " + question
            for n, question in enumerate(QUESTIONS)
        ]
        for side in "xy"
    ]
    assert (
        len(read_scores(asking("a", passages[0], "prompt"), asking("b", passages[1], "prompt", "Think. {}")))
        == 24
    )


def test_tables_must_share_their_ids(table):
    with pytest.raises(InputError, match="no column 'task'"):
        read_scores(table.assign(task="t"), table.assign(model=["c", "c", "d", "d"]))


def test_a_small_csv_loads_nothing_heavy(saved):
    code = f"import sys, llmeval; llmeval.read_scores({str(saved(CLEAN))!r}); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"scipy", "openpyxl", "pyarrow.parquet", "pydantic", "datasets"} & set(loaded.split())


def test_real_tables_lose_nothing(data_dir):
    for path in (data_dir / "judged").glob("*.parquet"):
        assert_frame_equal(read_scores(path), pd.read_parquet(path))


@pytest.mark.parametrize(
    ("labels", "stray"),
    [
        ("0 1 -1", -1),
        ("0 1 99", 99),
        ("1 3 5 99", 99),
        ("0 1 98 99", 98),
        ("0.2 0.7 9", 9),
        ("3 40 85 -1", -1),
    ],
)
def test_a_label_apart_from_the_scale_needs_bounds(saved, labels, stray):
    path = saved("\n".join(["label", *labels.split()]))
    for source in (path, pd.read_csv(path)):
        with pytest.raises(InputError, match=rf"'label': {stray}\.0 stands apart.*--bounds"):
            read_scores(source)
        assert stray in read_scores(read_scores(source, bounds=(-1, 100)))["label"].tolist()


@pytest.mark.parametrize(
    "labels",
    ["0 1 2", "-2 -1 0 1 2", "0 100", "-1 1", "0 1 9 10", "120 130 9000", "-0.3 0.2 0.9", "0.1 0.2 31.7"],
)
def test_other_scales_need_none(saved, labels):
    assert read_scores(saved("\n".join(["label", *labels.split()])))["label"].count() == len(labels.split())


def test_words_for_missing_values_are_no_opponents_or_categories(saved):
    table = read_scores(saved("model,opponent,label,length\na,NA,1,NA\nnone,a,1,5\na,none,0,7\n"))
    assert table["opponent"].isna().tolist() == table["length"].isna().tolist() == [True, False, False]
    assert table["length"].sum() == 12


@pytest.mark.parametrize("name", ["judge1", "llm_judge", "judge.score"])
def test_a_judge_under_another_name_is_pointed_at(saved, caplog, name):
    read_scores(saved(f"label,{name}\n1,0.5\n"), keep=())
    assert f"pass --judge-column {name}" in caplog.text


def test_a_sheet_that_is_not_read_is_named(tmp_path, table, caplog):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        table.to_excel(book, sheet_name="pilot")
        table.drop(columns="label").to_excel(book, sheet_name="rest")
    read_scores(tmp_path / "book.xlsx")
    assert "only the sheet pilot, and not rest" in caplog.text


def test_ids_are_numbered_once_until_they_change(table):
    read = read_scores(table)
    assert duplicates.numbered(read_scores(read)["item"]) is duplicates.numbered(read["item"])
    read.loc[0, "item"] = "other"
    assert duplicates.numbered(read["item"]).tolist() == [0, 1, 2, 1]
