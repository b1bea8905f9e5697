import json
import socket

import pandas as pd
import pytest

from llmeval import InputError, load_task
from llmeval.definitions import builtin_files
from llmeval.grading.extract.references import solution_answers
from llmeval.grading.grader import Grader
from llmeval.tasks.definition import task_grader
from llmeval.tasks.task import Item

SUBJECTS = [
    "algebra",
    "counting_and_probability",
    "geometry",
    "intermediate_algebra",
    "number_theory",
    "prealgebra",
    "precalculus",
]
SUMS = [{"question": "1 + 1?", "answer": "Add.\n#### 2"}, {"question": "900 + 450?", "answer": "#### 1,350"}]
PROBLEMS = [
    {"problem": f"{name} {n}?", "solution": rf"$\boxed{{{n}}}$"} for name in SUBJECTS for n in (1, 10, 2)
]
CHOICE = 'grader = "choice"\n[prompt]\ntemplate = "{question}\\n{options}"\n[columns]\nreference = "answer"\n'


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    attempts = []

    def refuse(*arguments, **_):
        attempts.append(arguments)
        raise OSError("no network in tests")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)
    yield
    assert not attempts


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else "\n".join(map(json.dumps, content)), "utf-8")
    return path


@pytest.fixture
def hub_copy(tmp_path):
    """A folder laid out as the MATH repository is on the Hub."""
    card = "---\nconfigs:\n"
    for index, name in enumerate(SUBJECTS):
        (tmp_path / "repository" / name).mkdir(parents=True)
        card += f"- config_name: {name}\n  data_files:\n"
        for split, rows in (("test", PROBLEMS[3 * index : 3 * index + 3]), ("train", PROBLEMS[:1])):
            pd.DataFrame(rows).to_parquet(tmp_path / "repository" / name / f"{split}-00000-of-00001.parquet")
            card += f"  - split: {split}\n    path: {name}/{split}-*\n"
    return write(tmp_path / "repository" / "README.md", card + "---\n").parent


def test_every_layout_gives_the_same_items(tmp_path, hub_copy, monkeypatch):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    definition = builtin_files("tasks")["math"].read_text("utf-8")
    through_datasets = write(
        tmp_path / "math.toml", definition.replace("EleutherAI/hendrycks_math", hub_copy.as_posix())
    )
    for row in PROBLEMS:
        name, number = row["problem"].rstrip("?").split()
        write(tmp_path / "MATH" / "test" / name / f"{number}.json", json.dumps(row, indent=1))
    one_file = load_task("math", data=write(tmp_path / "all.jsonl", PROBLEMS))
    assert [item.id for item in one_file.items] == [str(row) for row in range(21)]
    for task in (
        load_task(through_datasets),
        load_task("math", data=hub_copy),
        load_task("math", data=tmp_path / "MATH"),
    ):
        assert (task.items, task.fingerprint) == (one_file.items, one_file.fingerprint)
    assert len(load_task(through_datasets, "train").items) == 7
    with pytest.raises(InputError, match=r"Cannot load .* --data"):
        load_task(
            write(through_datasets, through_datasets.read_text("utf-8").replace('"geometry"', '"other"'))
        )


def test_a_missing_subject_would_shift_ids(hub_copy):
    next(hub_copy.glob("geometry/test*")).unlink()
    with pytest.raises(InputError, match="no test file for geometry"):
        load_task("math", data=hub_copy)


def test_a_folder_gives_the_split_asked_for(tmp_path):
    write(tmp_path / "test.jsonl", SUMS)
    write(tmp_path / "dev.jsonl", SUMS[:1])
    assert len(load_task("gsm8k", "validation", tmp_path).items) == 1
    with pytest.raises(InputError, match="no file with 'train'"):
        load_task("gsm8k", "train", tmp_path)
    write(tmp_path / "test_socratic.jsonl", SUMS)
    with pytest.raises(InputError, match="several files"):
        load_task("gsm8k", data=tmp_path)
    with pytest.raises(InputError, match="Choose one of: train, test"):
        load_task("gsm8k", "dev")


def test_a_changed_file_is_read_afresh_and_nothing_is_left_behind(tmp_path):
    path = write(tmp_path / "sums.jsonl", SUMS)
    before = load_task("gsm8k", data=path)
    after = load_task("gsm8k", data=write(path, [SUMS[0] | {"answer": None}, SUMS[1]]))
    assert [item.reference for item in before.items + after.items] == ["2", "1,350", None, "1,350"]
    assert before.fingerprint != after.fingerprint
    assert list(tmp_path.iterdir()) == [path]


def test_a_spreadsheet_as_people_save_it(tmp_path):
    path = write(tmp_path / "sums.csv", "\ufeffMy sums;\n\nQuestion ;ANSWER\nHalf of 5?;2,5\n;\nOpen one?;\n")
    assert load_task("gsm8k", data=path).items == (Item("0", "Half of 5?", "2.5"), Item("1", "Open one?"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("prompt,answer\nx,1\n", "no column 'question'.*columns.question"),
        ("question,answer\n", "has no rows"),
        ("question,answer\nx,1\n,2\n", "row 3, column 'question': the question is empty"),
        ("question,answer\nx,She has two left\n", "row 2, column 'answer'.*marks no answer"),
        ("question,answer\nx,Paris\n", "is not a number"),
        ("question,answer\nx,2.5E+00\ny,(4)\n", "row 3.*may be negative"),
        ("question;answer\nx;2,5\ny;1,350\n", "row 3.*decimal or thousands"),
    ],
)
def test_bad_data_is_named(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        load_task("gsm8k", data=write(tmp_path / "sums.csv", content))


@pytest.mark.parametrize(
    ("columns", "row"),
    [
        ('options = "choices"', {"choices": ["red", "blue"], "answer": "b"}),
        ('options = "choices"', {"choices": "['red' 'blue']", "answer": "blue"}),
        ('options = "choices"', {"choices": {"text": ["red", "blue"], "label": ["A", "B"]}, "answer": "B"}),
        ('options = "choices"\nreference_is = "index"', {"choices": '["red", "blue"]', "answer": 1}),
        ('options = ["A", "B", "C"]', {"A": "red", "B": "blue", "C": None, "answer": "B"}),
    ],
)
def test_options_in_their_usual_forms(tmp_path, columns, row):
    write(tmp_path / "sky.jsonl", [row | {"question": "Sky?"}])
    task = load_task(write(tmp_path / "sky.toml", f'{CHOICE}{columns}\n[source]\npath = "sky.jsonl"'))
    assert (task.name, task.items) == ("sky", (Item("0", "Sky?", "B", ("red", "blue")),))
    assert task.messages(task.items[0]) == [{"role": "user", "content": "Sky?\nA) red\nB) blue"}]


@pytest.mark.parametrize(
    ("definition", "message"),
    [
        ('grader = "number"', "names no data"),
        ('grader = "numbr"', "grader: Input should be"),
        ('grader = "math"\n[prompt]\ntemplate = "Solve it."', r"needs \{question\}"),
        ('grader = "math"\n[columns]\nanswer = "a"', "columns.answer"),
        (CHOICE, "go together"),
        ('grader = "math"\n[prompt]\ntemplate = "{question} \\boxed{}"', "Use single quotes"),
    ],
)
def test_a_bad_task_file_is_named(tmp_path, definition, message):
    with pytest.raises(InputError, match=message):
        load_task(write(tmp_path / "mine.toml", definition))


def test_a_misspelled_column_in_the_prompt_is_refused(tmp_path):
    data = write(tmp_path / "rows.csv", "question,context\nWho?,Ann came.\n")
    task = write(tmp_path / "mine.toml", 'grader = "text"\n[prompt]\ntemplate = "{contxt} {question}"')
    with pytest.raises(InputError, match=r"has \{contxt\}.*Write \{context\}"):
        load_task(task, data=data)


def test_a_word_in_braces_that_is_no_column_is_pointed_out(tmp_path, caplog):
    data = write(tmp_path / "rows.csv", "question,topic\nWho?,People\n")
    task = load_task(
        write(tmp_path / "mine.toml", '[prompt]\ntemplate = "{context} {x} {question}"'), data=data
    )
    assert task.prompt.fill(task.items[0]) == "{context} {x} Who?"
    (note,) = caplog.messages
    assert "no column 'context'" in note


def test_prompts_keep_braces_and_never_show_the_item(tmp_path):
    question = r"Is \frac{a}{b} {options} or {0} or \1?"
    task = load_task("gsm8k", data=write(tmp_path / "q.jsonl", [{"question": question, "answer": "1"}]))
    chat = task.messages(task.items[0], shots=2)
    assert [turn["role"] for turn in chat] == ["user", "assistant", "user", "assistant", "user"]
    assert chat[-1]["content"].endswith(f"\\boxed{{}}.\n\n{question}")
    example = task.prompt.examples[0][0]
    assert sum(example.question in turn["content"] for turn in task.messages(example, shots=4)) == 1
    for shots in (5, -1):
        with pytest.raises(InputError, match="5 worked examples"):
            task.messages(example, shots)


@pytest.mark.parametrize(
    ("question", "answers"),
    [
        ("Enter all roots, separated by commas.", ["1, 2"]),
        ("Enter one of them, not both.", ["1", "2"]),
        ("Sum?", ["2"]),
    ],
)
def test_several_boxes(question, answers):
    assert solution_answers(r"\boxed{\phantom{2}}, $\boxed{1}$ and $\boxed 2$.", question) == answers


@pytest.mark.parametrize(
    ("name", "file", "count"),
    [
        ("gsm8k", "gsm8k_test.jsonl", 1319),
        ("math", "math_test.jsonl", 5000),
        ("math500", "math500_test.jsonl", 500),
        ("aqua_rat", "aqua_rat_test.json", 254),
        ("aqua_rat", "aqua_rat_dev.json", 254),
    ],
)
def test_every_real_reference_is_found_and_can_be_answered(data_dir, name, file, count):
    task, grader = load_task(name, data=data_dir / "tasks" / file), Grader(task_grader(name))
    assert len(task.items) == count
    for item in task.items:
        assert grader.correct(
            grader.extract(rf"So $\boxed{{{item.reference}}}$.", item.options), item.references, item.options
        ), item
    for example, reply in task.prompt.examples:
        assert grader.extract(reply, example.options) is not None
    grader.close()


def test_real_items_with_more_than_one_answer(data_dir):
    items, grader = load_task("math", data=data_dir / "tasks" / "math_test.jsonl").items, Grader("math")
    right = {
        91: ["161"],
        333: ["-3", "3"],
        414: ["1, -2"],
        2549: ["-0.75, -1.5"],
        2703: ["0.4, 3"],
        3837: ["4"],
    }
    right |= {2716: ["(0,0)", "(10,0)"], 2912: ["(1.5,-2.5)", "(-2.5,-2.5)"], 2936: ["(3,-5)", "(0,0)"]}
    right |= {2152: ["11, 5-10i, -3+6i"], 4060: ["12"], 4559: ["2, -1"], 4562: ["30, 45, 105"]}
    for row, answers in right.items():
        assert all(grader.correct(answer, items[row].references) for answer in answers), row
    for row, part in {414: "1", 2656: "10879", 4060: "11", 4562: "105", 4860: r"\frac{5\pi}{4}"}.items():
        assert not grader.correct(part, items[row].references)
    grader.close()
    items = load_task("aqua_rat", data=data_dir / "tasks" / "aqua_rat_test.json").items
    for row, letters in {117: "AC", 124: "BE", 126: "BD", 193: "CD"}.items():
        assert (
            "".join(
                letter
                for letter in "ABCDE"
                if Grader("choice").correct(letter, items[row].references, items[row].options)
            )
            == letters
        )
