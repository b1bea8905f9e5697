import numpy as np
import pytest
from markdown_it import MarkdownIt

import llmeval
from llmeval.report.comment import as_comment, write_comment
from tests.analysis.gate.test_gate import failing, table

HOSTILE = "</details>|\n# @all [x](http://a.test) ```"
PLAIN = {"text", "code_inline", "strong_open", "strong_close"}


def test_many_checks_and_slices_fit_one_screen_with_the_failures_first():
    rows = failing(table(240), table(240).index % 50 == 0).eval("category = item % 12")
    checks = [{"metric": "cost", "at_most": 1 + number} for number in range(12)]
    checks += [{"by": "category", "at_least": 0.8}, {"metric": "latency", "at_most": 0.1, "name": "x" * 999}]
    comment = as_comment(llmeval.gate(rows, "old", "new", checks))
    lines = comment.splitlines()
    assert len(lines) <= 35 and len(comment) < 3000 and "more lines" in comment
    assert lines[5].startswith("| ❌ fail | xxx") and lines[6].startswith("| ❔ undecided")


def test_names_stay_text_also_in_a_command(tmp_path):
    def tokens(name):
        rows = table(40).replace({"new": name, "2": name}).assign(label=np.nan)
        rows.to_parquet(tmp_path / "scores.parquet")
        decision = llmeval.gate(tmp_path / "scores.parquet", "old", name, [{"by": "category"}])
        blocks = MarkdownIt().enable("table").parse(as_comment(decision))
        assert {child.type for block in blocks for child in block.children or ()} <= PLAIN
        return [block.type for block in blocks]

    assert tokens(HOSTILE) == tokens("plain") and "code_block" in tokens("plain")


def test_a_comment_replaces_only_a_comment(tmp_path):
    decision, path = llmeval.gate(table(), "old", "new", [{}]), tmp_path / "comment.md"
    for _ in range(2):
        write_comment(decision, path)
    path.write_text("My notes")
    with pytest.raises(llmeval.InputError, match="so it stays"):
        write_comment(decision, path)
