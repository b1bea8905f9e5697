"""Load a judge from a built-in name, a TOML file or a function."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, FiniteFloat, model_validator

from llmeval.definitions import find_definition, read_definition
from llmeval.errors import InputError
from llmeval.grading.grader import GRADERS
from llmeval.judges.by_answer import AnswerAgreement, SelfConsistency
from llmeval.judges.functions import RowFunction
from llmeval.judges.prompted import PLACEHOLDER, Pairwise, Pointwise
from llmeval.judges.protocol import Judge, function_name
from llmeval.judges.scorers import BUILT_IN, built_in, share_contained
from llmeval.judges.verdicts import Scale

_RESPONSES = {"pointwise": {"response"}, "pairwise": {"response_a", "response_b"}}
_NEVER_SHOWN = {"label", "run_label", "grader_label"}


class JudgeFile(BaseModel, extra="forbid"):
    kind: Literal["pointwise", "pairwise", "agreement", "self_consistency"] = "pointwise"
    prompt: str = ""
    marker: str = Field("Verdict", pattern=r"^\w[\w ]*$")
    verdicts: dict[str, FiniteFloat] = {}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.kind not in _RESPONSES:
            if self.prompt or self.verdicts:
                raise ValueError(f"a judge of kind {self.kind} has no prompt and no verdicts")
            return self
        used, needed = set(PLACEHOLDER.findall(self.prompt)), _RESPONSES[self.kind]
        if missing := needed - used:
            raise ValueError(f"the prompt must hold {{{min(missing)}}}")
        if hidden := used & _NEVER_SHOWN:
            raise ValueError(
                f"remove {{{min(hidden)}}} from the prompt: a judge never sees the label, "
                "because it must treat labeled and unlabeled rows alike"
            )
        if other_kind := (used - needed) & set().union(*_RESPONSES.values()):
            raise ValueError(f"the prompt of a {self.kind} judge cannot use {{{min(other_kind)}}}")
        words = {verdict.strip().lower() for verdict in self.verdicts} - {""}
        if len(words) < max(2, len(self.verdicts)):
            raise ValueError("[verdicts] must give a value to each of two or more different words")
        if self.kind == "pairwise" and not all(0 <= value <= 1 for value in self.verdicts.values()):
            raise ValueError("pairwise verdicts run from 0 (response_b wins) to 1 (response_a wins)")
        return self


def load_judge(
    judge: str | Path | Callable[..., Any],
    model: Any = None,
    name: str | None = None,
    *,
    version: str | None = None,
) -> Judge:
    """Make a judge for `run`, from a built-in name, a TOML file or a function.

    Parameters
    ----------
    judge : str, Path or callable
        One of these:

        - ``"correctness"``: the probability that the response is right.
        - ``"rubric"``: a rating from 1 to 5.
        - ``"grounded"``: the probability that the row's context supports the response.
        - ``"contains"``: the share of the reference's words in the response. Like the other built-in
          scorers, it needs no model.
        - ``"pairwise"`` or ``"pairwise:MODEL"``: the chance of beating MODEL, by default the run's first.
        - ``"agreement:MODEL"``: 1 when the final answer equals MODEL's (arXiv 2605.28533).
        - ``"self_consistency"``: the share of the model's other samples with the same answer.
        - The path of a judge's TOML file.
        - A function of a row, such as ``judge(response, context)``, which may be ``async``. It returns a
          number, a bool, or None for no score. What this gives can also be a scorer or the grader.
    model : Model or callable, optional
        The model that answers the judge's prompt. For ``agreement``, a reference model to ask live.
    name : str, optional
        The scores go in the column ``judge_<name>``. By default, the name of the file or function.
    version : str, optional
        For a judge that is a function: its stored scores are reused only under the same version. Without
        one, it is called afresh in every run.

    Returns
    -------
    Judge
        An object to pass to `run`. Nothing is sent until then.

    Raises
    ------
    InputError
        If the judge is unknown, its file is not valid, or it lacks a model that it needs.

    Examples
    --------
    >>> load_judge(lambda question, response: len(response) < 400, name="concise", version="1").name
    'concise'
    >>> load_judge("agreement:big").name
    'agreement'
    """
    if judge == "contains":
        judge, name = share_contained, name or "contains"
    elif isinstance(judge, str) and (scorer := built_in(judge)):
        judge = scorer
    if callable(judge):
        if model is not None:
            raise InputError("A function is a judge by itself, so it takes no model.")
        return RowFunction(name or function_name(judge), judge, version)
    if version is not None:
        raise InputError("version= is for a judge that is a function. Set it on this judge's Model instead.")
    if isinstance(model, str):
        raise InputError(f"Give the judge's model as llmeval.Model({model!r}, base_url=...), not as text.")
    stem, file, against = read_judge(judge)
    name = name or stem
    if against and file.kind not in ("agreement", "pairwise"):
        raise InputError(f"The judge {name} compares with no other model, so remove ':{against}'.")
    if file.kind == "self_consistency":
        return SelfConsistency(name)
    if file.kind == "agreement":
        if model is not None:
            against = function_name(model) if callable(model) else model.label
        if not against:
            raise InputError("Name the reference model of the agreement judge: agreement:MODEL.")
        return AnswerAgreement(name, against, model)
    if model is None:
        raise InputError(f"The judge {name} needs a model: give --judge-model.")
    scale = Scale(file.marker, file.verdicts)
    if file.kind == "pairwise":
        return Pairwise(name, model, file.prompt, scale, against)
    return Pointwise(name, model, file.prompt, scale)


def load_function(given: object, role: str) -> RowFunction:
    """The grader or the scorer that a user gave: a function, a built-in name, or from `load_judge`."""
    function = built_in(given) if isinstance(given, str) else given
    if isinstance(function, RowFunction):
        return function
    if not callable(function):
        names = [*(GRADERS if role == "grader" else ()), *BUILT_IN]
        raise InputError(
            f"There is no {role} {getattr(given, 'name', given)!r}. Use one of {', '.join(names)}, or a "
            "function (on the command line, module:function)."
        )
    return RowFunction(function_name(function), function)


def read_judge(judge: str | Path) -> tuple[str, JudgeFile, str | None]:
    """The name, file and model in `NAME:MODEL` or `FILE.toml:MODEL`. Models and paths may hold colons too."""
    file, separator, against = str(judge).partition(".toml:")
    if separator:
        file += ".toml"
    elif not file.endswith(".toml"):
        file, _, against = file.partition(":")
    path = find_definition("judges", file)
    return path.stem, read_definition(path, JudgeFile), against or None
