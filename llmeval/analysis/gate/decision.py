"""The result of a gate, and its short table."""

import math
from dataclasses import dataclass
from typing import Any

import pandas as pd

from llmeval.analysis.gate.steps import Step
from llmeval.checks.effect import Outcome
from llmeval.rows import Account
from llmeval.text import Displayed, aligned, counted, listing, printable

WORST_FIRST = ("fail", "undecided", "pass")
# A check's slices that do not pass are listed, up to this many. The result has them all.
_MOST_SLICES_SHOWN = 5


@dataclass(frozen=True, repr=False)
class Decision(Displayed):
    """The result of `gate`. A check measures the change from the baseline, or the candidate's own value.

    Parameters
    ----------
    verdict : {"pass", "fail", "undecided"}
        "fail" if any row of `checks` fails, "pass" if all pass, and else "undecided".
    checks : DataFrame
        A row for each check and slice, with a check's worst slices first. `check` is its number from 1,
        `name` and `required` describe it, and `metric`, `by` and `slice` say which rows it measured. The
        `estimate` of the change has the interval `low` to `high`: in the metric's units or, where `relative`
        is True, as a fraction of the baseline. Where there is a `limit`, they are of the candidate's own
        value. Then come its `verdict`, `n_labeled` and a `note`. If `judge` is True, the check measures a
        judge's opinion, and `n_judged` counts its items.
    baseline : str or None
        The model in use, if one was named.
    candidate : str
        The new model. Of several, this is the best.
    alpha : float
        The error rate.
    sequential : bool
        Whether the verdict stays valid however often you look.
    notes : tuple of str
        What was missing, left out or reweighted, and any cautions.
    account : Account
        Which rows count: the `unit`, and the `findings` of each automatic rule that acted on any check.
    next_steps : tuple of Step
        What would decide an undecided gate, or explain a failed one. Each has an `action`, its `checks`, the
        `advice`, and perhaps a `command` and an `amount`.
    """

    verdict: Outcome
    checks: pd.DataFrame
    baseline: str | None
    candidate: str
    alpha: float
    sequential: bool
    notes: tuple[str, ...]
    account: Account
    next_steps: tuple[Step, ...] = ()

    def require(self) -> None:
        """Fail a test unless the gate passes.

        Raises
        ------
        AssertionError
            If the verdict is "fail" or "undecided". Its message is the table of checks.
        """
        __tracebackhide__ = True  # pytest then points at the caller's line.
        if self.verdict != "pass":
            raise AssertionError(printable(self))

    @property
    def headline(self) -> str:
        """The verdict as a sentence, and another if it rests on a judge's opinion."""
        judged = self.checks.loc[self.checks["judge"], "name"].unique().tolist()
        if not judged:
            return self._outcome
        return f"{self._outcome} A judge's opinion is what counts for {listing(judged)}."

    @property
    def _outcome(self) -> str:
        compared = self.checks["limit"].isna().any()
        pair = f"{self.candidate} against {self.baseline}" if compared else self.candidate
        if self.verdict == "pass":
            total = self.checks["check"].nunique()
            checks = {1: "the check", 2: "both checks"}.get(total, f"all {total} checks")
            return f"Pass: {pair} meets {checks}."
        rows = self.checks[self.checks["verdict"] == self.verdict].to_dict("records")
        names = listing(list(dict.fromkeys(map(subject_of, rows))))
        if self.verdict == "fail":
            return f"Fail: {pair} falls short on {names}."
        return f"Undecided: {pair} fails no check, but the data do not settle {names}."

    @property
    def header(self) -> list[str]:
        kinds = {"change" if math.isnan(limit) else "value" for limit in self.checks["limit"]}
        return ["verdict", "check", "required", " or ".join(sorted(kinds)), "interval"]

    @property
    def lines(self) -> list[list[str]]:
        """The short table, under its `header`. Slices that pass share a line."""
        lines = []
        for _, own in self.checks.groupby("check"):
            rows = own.to_dict("records")
            if pd.isna(rows[0]["by"]):
                lines.append(table_line(rows[0]))
                continue
            shown = [row for row in rows if row["verdict"] != "pass"][:_MOST_SLICES_SHOWN]
            lines += map(table_line, shown)
            for verdict, rest in own.iloc[len(shown) :].groupby("verdict", sort=False):
                some = counted(len(rest), "other slice" if len(rest) < len(own) else "slice")
                subject = f"{rows[0]['name']} by {rows[0]['by']}, {some}"
                lines.append([str(verdict), subject, rows[0]["required"], "", ""])
        return lines

    @property
    def validity(self) -> str:
        looks = "however often you look" if self.sequential else "for one look at the data"
        required = self.checks["required"].str
        alarms = [f"'{words}'" for words in ("no clear", "not clearly") if required.startswith(words).any()]
        wider = f" Those of {listing(alarms)} checks are wider, to limit false alarms." if alarms else ""
        return f"Intervals have {100 * (1 - self.alpha):g}% confidence, {looks}.{wider}"

    @property
    def steps_title(self) -> str:
        return "What would decide it" if self.verdict == "undecided" else "What to do"

    def __str__(self) -> str:
        lines = [self.headline, "", aligned(self.header, self.lines, 3), "", self.validity, *self.notes]
        if self.next_steps:
            lines += ["", f"{self.steps_title}:"]
        for step in self.next_steps:
            lines += [f"- {step.text}", f"    {step.command}"] if step.command else [f"- {step.text}"]
        return "\n".join(lines)


def table_line(row: Any) -> list[str]:
    figures = [row["estimate"], row["low"], row["high"]]
    scale, sign = (100, "%") if row["relative"] else (1, "")
    plus, decisive = ("+", 0.0) if math.isnan(row["limit"]) else ("", row["limit"])
    # Two digits of the interval's width, and never so few that an end reads as 0, or as the limit.
    gaps = (10 * (row[end] - decisive) for end in ("low", "high"))
    sizes = [abs(size) * scale for size in (row["high"] - row["low"], *gaps)]
    digits = max((1 - math.floor(math.log10(size)) for size in sizes if 1e-12 < size < math.inf), default=1)

    def shown(value: float) -> str:
        if math.isnan(value):
            return "-"
        return f"{value * scale:{plus}z,.{max(digits, 1)}f}{sign if math.isfinite(value) else ''}"

    estimate, low, high = map(shown, figures)
    interval = "-" if low == "-" else f"{low} to {high}"
    return [row["verdict"], subject_of(row), row["required"], estimate, interval]


def subject_of(row: Any) -> str:
    return str(row["name"]) if pd.isna(row["by"]) else f"{row['name']} for {row['by']} {row['slice']}"
