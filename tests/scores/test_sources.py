"""Tables in several files, in folders, with nested fields, and with faults far down."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from llmeval import InputError, read_scores
from llmeval.scores import source
from llmeval.scores.digests import digest
from llmeval.scores.formats import columnar, grids
from llmeval.scores.formats.write import write_table
from llmeval.scores.responses import read_responses
from llmeval.scores.schema import question_hash
from llmeval.scores.source import HEAD_ROWS

LONG = HEAD_ROWS + 400


def written(path, table):
    write_table(table, path)
    return path


@pytest.mark.parametrize("later", ["fine", '"a, b"'])
def test_an_unclosed_quote_far_down(saved, later):
    notes = ["fine"] * (HEAD_ROWS + 50) + ['"open'] + [later] * 50
    path = saved("item,label,note\n" + "".join(f"{n},1,{note}\n" for n, note in enumerate(notes)))
    with pytest.raises(InputError, match=f"row {HEAD_ROWS + 52} has a quote"):
        read_scores(path, keep=())


@given(st.lists(st.sampled_from(['"', '""', ",", "\n", "a", '"a"', ',"']), max_size=12).map("".join))
def test_arrow_gets_only_quotes_that_python_accepts(tmp_path_factory, text):
    (path := tmp_path_factory.getbasetemp() / "quotes.csv").write_text(text)
    with pytest.MonkeyPatch.context() as patch:
        whole = grids._quotes_are_regular(path, ",")
        patch.setattr(grids, "CHUNK_BYTES", 3)
        assert grids._quotes_are_regular(path, ",") == whole
    if whole:
        list(grids.Dialect(",", 0, False).reader(text.splitlines(True), strict=True))


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize(
    ("column", "template"), [("question", "{} "), ("prompt", "{}"), ("prompt", "Think. {}")]
)
def test_questions_that_differ_far_down(tmp_path, monkeypatch, suffix, column, template):
    for module in (source, columnar):
        monkeypatch.setattr(module, "BATCH_ROWS", 1000)
    questions = [f"What is {n} plus {n + 9000}?" for n in range(LONG)]

    def saved_as(model, texts):
        table = pd.DataFrame({"item": range(LONG), "label": 1, column: texts})
        return written(tmp_path / f"{model}.{suffix}", table)

    old, asked = saved_as("old", questions), list(map(template.format, questions))
    assert len(read_scores(old, saved_as("new", asked), keep=())) == 2 * LONG
    with pytest.raises(InputError, match=r"Item '5[23]\d\d' names different questions"):
        read_scores(old, saved_as("new", asked[:-200] + asked[:-201:-1]), keep=())


@pytest.mark.parametrize("suffix", ["csv", "tsv.gz", "jsonl", "parquet"])
def test_texts_that_are_only_compared_come_as_digests(tmp_path, suffix):
    texts = pd.Series([f'=Line {n % 1700},\n"é"' if n % 11 else None for n in range(LONG)], dtype="str")
    table = pd.DataFrame({"item": range(LONG), "label": 1, "input": texts, "response": texts[::-1].array})
    path = written(tmp_path / f"t.{suffix}", table)
    read = read_scores(path, prompt_column="input", keep=["response_digest"])
    assert set(read) == {"item", "label", "model", "prompt_digest", "response_digest"}
    for name, column in (("prompt", "input"), ("response", "response")):
        np.testing.assert_array_equal(read[f"{name}_digest"].factorize()[0], table[column].factorize()[0])
    assert_frame_equal(read_scores(read, keep=()), read)
    assert read["prompt_digest"].equals(read_scores(table, prompt_column="input", keep=())["prompt_digest"])


@given(st.lists(st.text("a1 \t\n\x1c\u00a0ée\u0301", max_size=3), min_size=2, max_size=6))
def test_a_digest_of_a_question_agrees_with_its_hash(texts):
    codes = digest(pd.Series(texts, dtype="str"), ignore_space=True).factorize()[0]
    np.testing.assert_array_equal(codes, pd.Series(map(question_hash, texts)).factorize()[0])


def test_a_question_is_checked_against_a_hash(tmp_path):
    run = pd.DataFrame({"item": [0], "label": 1, "question_hash": question_hash("Why?")})
    path = written(tmp_path / "b.parquet", pd.DataFrame({"item": [0], "label": 1, "question": "How?"}))
    with pytest.raises(InputError, match="different questions"):
        read_scores(run, path, keep=())


@pytest.mark.parametrize(
    ("rows", "items"),
    [
        ("1,a,1\n2,a,0\nAverage,a,0.5\n", ["1", "2"]),
        ("ant,a,1\nbee,a,0\n\nMean:,,0.5\nStd Dev,,0.7\n", ["ant", "bee"]),
        ("q1,a,1\nAverage,a,1\nq1,b,0\nAverage,b,0\n", ["q1", "q1"]),
        ("mean,a,1\nkind,a,0\n", ["mean", "kind"]),
    ],
)
def test_a_row_of_averages_is_no_response(saved, rows, items):
    assert read_scores(saved("item,model,label\n" + rows))["item"].tolist() == items


def test_a_row_of_averages_far_down_or_in_a_frame(saved):
    rows = "".join(f"r{n},{n % 2}\n" for n in range(LONG)) + "Average,0.5\n"
    path = saved("name,label\n" + rows)
    assert len(read_scores(path, keep=())) == len(read_scores(path, item_column="name")) == LONG
    with pytest.raises(InputError, match="'Average' looks like a summary"):
        read_scores(pd.read_csv(path), item_column="name")


def test_a_model_may_be_named_mean(saved):
    assert len(read_scores(saved("model,item,label\nm1,1,1\nm1,2,1\nmean,1,0\nmean,2,1\n"))) == 4


@pytest.mark.parametrize("by", [[], ["model"], ["model", "item"]])
def test_a_folder_of_parquet_parts(tmp_path, table, by):
    table["model"] = table["model"].replace("new", "org/new 2")
    if by:
        table.to_parquet(tmp_path, partition_cols=by)
    else:
        table[:2].astype({"model": "category"}).to_parquet(tmp_path / "part-2.parquet")
        table[2:].drop(columns="label").to_parquet(tmp_path / "part-10.parquet")
    (tmp_path / "_SUCCESS").touch()
    for keep in (None, ()):
        read, expected = (
            read_scores(source, keep=keep).sort_values("judge", ignore_index=True)
            for source in (tmp_path, table)
        )
        assert_frame_equal(read, expected, check_like=True)


def test_folders_that_are_no_table(tmp_path, table):
    written(tmp_path / "runs/mon/scores.parquet", table)
    with pytest.raises(InputError, match="folders of runs"):
        read_scores(tmp_path / "runs")
    (written(tmp_path / "delta/part.parquet", table).parent / "_delta_log").mkdir()
    with pytest.raises(InputError, match="deleted rows"):
        read_scores(tmp_path / "delta")


@pytest.mark.parametrize("suffix", ["json", "jsonl", "parquet"])
def test_nested_fields(tmp_path, suffix):
    scores = [{"coherence": n % 2, "by": {"gpt": n / 4}} for n in range(3)] + [None]
    path = written(tmp_path / f"t.{suffix}", pd.DataFrame({"item": range(4), "scores": scores}))
    table = read_scores(path, label_column="scores.coherence", judge_columns=["scores.by.gpt"], keep=())
    np.testing.assert_array_equal(table[["label", "judge_scores.by.gpt"]][:3], [[0, 0], [1, 0.25], [0, 0.5]])
    assert read_scores(table).attrs["metric"] == "scores.coherence"
    with pytest.raises(InputError, match=r"scores\.coherence, scores\.by\.gpt"):
        read_scores(path)


def test_labels_added_beside_nested_ones(cli, saved):
    path = saved('{"item":1,"s":{"ok":1}}\n{"item":2,"s":{"ok":null}}\n', "t.jsonl")
    assert cli("add-labels", path, saved("item,label\n2,0\n"), "--label-column", "s.ok").status == 0
    assert read_scores(path, label_column="s.ok")["label"].tolist() == [1, 0]


def test_texts_under_other_names(saved):
    path = saved("item,input,output,label\n1,Why?,007,1\n")
    for read in (read_scores, read_responses):
        table = read(path, prompt_column="input", response_column="output")
        assert table[["prompt", "response"]].to_numpy().tolist() == [["Why?", "007"]]


@pytest.mark.parametrize(("name", "options"), [("label", {}), ("human", {"label_column": "human"})])
def test_some_files_have_no_labels_yet(saved, name, options):
    first = saved(f"item,model,{name},rating_count\n1,m,1,3\n", "a.csv")
    table = read_scores(saved("item,model,rating_count\n2,m,4\n", "b.csv"), first, **options)
    assert table["label"].fillna(-1).tolist() == [-1, 1] and table.attrs["metric"] == name
    with pytest.raises(InputError, match=r"c\.csv has no column"):
        read_scores(first, saved("item,model,is_correct\n2,m,1\n", "c.csv"), **options)


@pytest.mark.parametrize(
    ("words", "labels"),
    [("A b tie", [1, 0, 0.5]), ("left Right right", [1, 0, 0]), ("right wrong", [1, 0]), ("model_b", [0])],
)
def test_the_sides_of_a_battle(words, labels):
    battles = pd.DataFrame({"label": words.split(), "model": "x", "opponent": "y"})
    assert read_scores(battles)["label"].tolist() == labels


def test_a_letter_is_no_score_outside_a_battle():
    with pytest.raises(InputError, match="cannot read 'A'"):
        read_scores(pd.DataFrame({"label": ["A", "B"]}))


def test_an_error_without_a_score_is_a_failed_request():
    table = read_scores(
        pd.DataFrame({"label": [1, None, 0], "status": ["ok", "APITimeoutError", "Error: 500"]})
    )
    assert table["status"].tolist() == ["ok", "failed", "error: 500"]


def run(labels, first=0, model="m"):
    return pd.DataFrame({"item": range(first, first + len(labels)), "model": model, "label": labels})


@pytest.mark.parametrize("name", ["{}/scores.parquet", "{}.csv"])
def test_run_against_run(cli, tmp_path, name):
    days = {"mon": [0] * 30 + [1] * 10, "tue": [1] * 40}
    paths = [written(tmp_path / name.format(day), run(labels)) for day, labels in days.items()]
    paths = [path.parent if path.suffix == ".parquet" else path for path in paths]
    assert read_scores(*paths).groupby("model")["label"].mean().to_dict() == {"mon": 0.25, "tue": 1}
    assert cli("compare", *paths, "--baseline", "mon", "--candidate", "tue", "--gate").status == 0


def test_parts_and_copies_are_no_reruns(cli, tmp_path):
    first = written(tmp_path / "a.csv", run([0, 1] * 10))
    copy, rest = written(tmp_path / "b.csv", run([0, 1] * 10)), written(tmp_path / "c.csv", run([1] * 20, 20))
    assert read_scores(first, copy)["model"].tolist() == ["m"] * 20
    assert read_scores(first, rest)["model"].tolist() == ["m"] * 40
    assert cli("compare", first, rest, "--json").json()["candidate"] == "c"


def test_reruns_of_several_models():
    both = [pd.concat([run([label], model="a"), run([label], model="b")]) for label in (0, 1)]
    assert read_scores(*both)["model"].tolist() == ["model 1/a", "model 1/b", "model 2/a", "model 2/b"]
