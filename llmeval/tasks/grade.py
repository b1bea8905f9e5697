"""Grade one response, by the grader of a task."""

import logging
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from llmeval.errors import InputError
from llmeval.grading.extract.letters import option_letter
from llmeval.grading.extract.references import solution_answers
from llmeval.grading.grader import GRADERS, Grader, GraderName
from llmeval.tasks.task import Task

_shared_grader = cache(Grader)


def grade(
    task: GraderName | str | Path | Task,
    response: str,
    reference: str | float,
    options: Sequence[str] | None = None,
) -> bool:
    r"""Say whether the answer that a response finally commits to has the value of the reference.

    Parameters
    ----------
    task : {"number", "math", "choice", "text"}, str, Path or Task
        A grader's name, or a task whose grader to use: a built-in name, a TOML file or a loaded task.
        ``number`` compares one number and ignores its unit, ``math`` compares expressions, equations and
        lists by value, ``choice`` compares options, and ``text`` ignores case and punctuation.
    response : str
        All that the model wrote. Its thinking is left out, and its last marked answer counts.
    reference : str or float
        The right answer, or a worked solution that ends in ``#### answer`` or holds a ``\boxed{}``.
    options : sequence of str, optional
        The options of a multiple-choice question, with or without their letters.

    Returns
    -------
    bool
        False also when the response gives no answer, hedges between two, or takes more than 5 s of CPU
        time to compare. The last case logs a warning.

    Raises
    ------
    InputError
        If the task is unknown, the response is not text, or the reference is empty or names no option.

    Examples
    --------
    >>> grade("math", r"So we get $\boxed{0.375}$.", r"\frac38")
    True
    >>> grade("gsm8k", "It is 10, 11 or 12.", "12")
    False
    """
    if not isinstance(response, str):
        raise InputError(
            f"response must be text, not {type(response).__name__}. A failed request has no grade."
        )
    if reference is None or reference != reference or not str(reference).strip():
        raise InputError("reference is empty. An item without a reference cannot be graded.")
    if not isinstance(task, Task) and task not in GRADERS:
        from llmeval.tasks.definition import task_grader  # pydantic loads only for a task's name

        task = task_grader(task)
    if isinstance(task, Task) and task.grader is None:
        raise InputError(f"Task {task.name} has no grader. Add one, or name the grader in its place.")
    grader = _shared_grader(task.grader if isinstance(task, Task) else task)
    answer = (solution_answers(str(reference)) or [str(reference).strip()])[0]
    if grader.name == "choice" and option_letter(answer, options) is None:
        raise InputError(f"reference {answer!r} names no option. Give its letter, or its text with options.")
    before = grader.timeouts
    verdict = grader.correct(grader.extract(response, options), [answer], options)
    if grader.timeouts > before:
        logging.getLogger("llmeval").warning("A comparison timed out, and its answer counts as wrong.")
    return verdict
