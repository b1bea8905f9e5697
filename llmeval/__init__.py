"""Evaluate LLMs with a few trusted labels and many judge scores."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from llmeval.analysis.compare import compare as compare
    from llmeval.analysis.comparison import Comparison as Comparison
    from llmeval.analysis.diagnostics import diagnose as diagnose
    from llmeval.analysis.estimate import estimate as estimate
    from llmeval.analysis.plan.plan import plan as plan
    from llmeval.analysis.rank import rank as rank
    from llmeval.analysis.select.select import select as select
    from llmeval.analysis.shift.streaming import ConceptShiftTest as ConceptShiftTest
    from llmeval.analysis.shift.streaming import LabelShiftTest as LabelShiftTest
    from llmeval.errors import InputError as InputError
    from llmeval.judges.load import load_judge as load_judge
    from llmeval.online.experiment import ABTest as ABTest
    from llmeval.read import add_labels as add_labels
    from llmeval.read import read_scores as read_scores
    from llmeval.report.write import write_report as write_report
    from llmeval.runs.model import Model as Model
    from llmeval.runs.run import run as run
    from llmeval.stats.mean import mean as mean
    from llmeval.stats.quantile import quantile as quantile
    from llmeval.tasks.grade import grade as grade
    from llmeval.tasks.load import load_task as load_task

__version__ = "0.1.0"

# Names load on first use, so that no command pays for another's libraries.
_HOMES = {
    "ABTest": "online.experiment",
    "Comparison": "analysis.comparison",
    "ConceptShiftTest": "analysis.shift.streaming",
    "InputError": "errors",
    "LabelShiftTest": "analysis.shift.streaming",
    "Model": "runs.model",
    "add_labels": "read",
    "compare": "analysis.compare",
    "diagnose": "analysis.diagnostics",
    "estimate": "analysis.estimate",
    "grade": "tasks.grade",
    "load_judge": "judges.load",
    "load_task": "tasks.load",
    "mean": "stats.mean",
    "plan": "analysis.plan.plan",
    "quantile": "stats.quantile",
    "rank": "analysis.rank",
    "read_scores": "read",
    "run": "runs.run",
    "select": "analysis.select.select",
    "write_report": "report.write",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'llmeval' has no attribute {name!r}")
    return getattr(import_module(f"llmeval.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
