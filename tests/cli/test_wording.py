"""What the terminal shows names options, and no Python keywords."""

import ast
import re
from pathlib import Path

import pytest

import llmeval
from llmeval.analysis.demo import draw_table

PACKAGE = Path(llmeval.__file__).parent
KEYWORD = re.compile(r"(?<![\w?&-])[a-z_]+=(?![\"'])")
# Messages that only a Python caller can meet: by file, the words that tell them apart.
PYTHON_ONLY = {
    "analysis/shift/counting.py": ["Name the baseline with model="],
    "analysis/shift/streaming.py": ["shifts belongs to the joint test"],
    "judges/load.py": ["a judge that is a function", "llmeval.Model("],
    "report/plots.py": ["Only a sequential comparison has a path"],
    "runs/inspect_stopping.py": ["A verdict needs baseline=", "stop_early"],
    "runs/model.py": ["Model("],
    "runs/run.py": ["for a judge function"],
}


def sentences(path):
    """The file's strings of several words, without its docstrings."""
    nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
    skipped = {node.value for node in nodes if isinstance(node, ast.Expr)}
    skipped |= {part for node in nodes if isinstance(node, ast.JoinedStr) for part in node.values}
    for node in nodes:
        parts = node.values if isinstance(node, ast.JoinedStr) else [node]
        text = "".join(
            part.value for part in parts if isinstance(part, ast.Constant) and isinstance(part.value, str)
        )
        if node not in skipped and re.search(r"\w \w+ \w", text):
            yield text


def test_no_message_names_a_python_keyword():
    found = [
        (name, text)
        for path in PACKAGE.rglob("*.py")
        for name in [path.relative_to(PACKAGE).as_posix()]
        for text in sentences(path)
        if KEYWORD.search(text) and not any(words in text for words in PYTHON_ONLY.get(name, ()))
    ]
    assert not found


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("estimate t.csv --min-bin-size 0", "--min-bin-size must be"),
        ("compare t.csv --alpha 2", "--alpha must lie"),
        ("compare t.csv --sequential --covariate judge", "takes no --covariate."),
        ("ab new x.db --baseline a --candidate b --items-per-label 0", "--items-per-label must be"),
        ("ab new x.db --baseline a --candidate b --unpaired --candidate-share 2", "--candidate-share must"),
    ],
)
def test_a_refused_value_is_named_by_its_option(cli, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    draw_table(100, 50, "gsm8k").to_csv("t.csv", index=False)
    done = cli(*arguments.split())
    assert done.status == 2
    assert message in done.err
