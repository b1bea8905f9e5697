"""Every public name says what each of its parameters is."""

import inspect
import re

import pytest

import llmeval
from llmeval.analysis import demo
from llmeval.analysis.plan.result import Plan
from llmeval.analysis.rank import Ranking
from llmeval.analysis.select.select import Selection
from llmeval.report import plots
from llmeval.report.write import Report

PUBLIC = [
    *(getattr(llmeval, name) for name in llmeval.__all__ if name != "InputError"),
    *(Plan, Ranking, Report, Selection, demo.draw_table, demo.beside_the_truth),
    *(plot for name, plot in vars(plots).items() if name.startswith("plot_")),
]


def described(docstring):
    """The names that head an entry of a numpydoc section on parameters or fields."""
    _, *titles_and_bodies = re.split(r"^(\w[\w ]*)\n-{3,}\n", docstring, flags=re.MULTILINE)
    sections = dict(zip(titles_and_bodies[::2], titles_and_bodies[1::2], strict=True))
    body = "".join(sections.get(title, "") for title in ("Parameters", "Other Parameters", "Attributes"))
    heads = re.findall(r"^(\S.*)\n +\S", body, flags=re.MULTILINE)
    return {name for head in heads for name in re.findall(r"\w+", head.split(" :")[0])}


def test_a_mention_is_no_description():
    text = "Uses `c`.\n\nParameters\n----------\na, *b : int\n    Not c.\nd\n\nReturns\n-------\ne\n    More."
    assert described(text) == {"a", "b"}


@pytest.mark.parametrize("public", PUBLIC, ids=lambda public: public.__name__)
def test_the_docstring_describes_each_parameter(public):
    assert not inspect.signature(public).parameters.keys() - described(inspect.getdoc(public))


@pytest.mark.parametrize(
    "name", ["estimate", "compare", "rank", "diagnose", "plan", "select", "write_report"]
)
def test_a_misspelt_keyword_names_the_function_that_was_called(name):
    arguments = ["scores.csv", *{"select": [10], "write_report": ["report.md"]}.get(name, [])]
    with pytest.raises(TypeError, match=rf"^{name}\(\) got an unexpected keyword argument 'sead'"):
        getattr(llmeval, name)(*arguments, sead=1)
