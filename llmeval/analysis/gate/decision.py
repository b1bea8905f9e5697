"""The result of a gate, and its short table."""

import math
from dataclasses import dataclass
from typing import Any

import pandas as pd

from llmeval.checks.effect import Outcome
from llmeval.rows import Account
from llmeval.text import Displayed, aligned, counted, listing

WORST_FIRST = ("fail", "undecided", "pass")
HEADER = ("verdict", "check", "required", "change", "interval")
# A check's slices that do not pass are listed, up to this many. The result has them all.
_MOST_SLICES_SHOWN = 5


@dataclass(frozen=True, repr=False)
class Decision(Displayed):
    """The result of `gate`. Changes are from the baseline to the candidate.

    Parameters
    ----------
    verdict : {"pass", "fail", "undecided"}
        "fail" if any row of `checks` fails, "pass" if all pass, and else "undecided".
    checks : DataFrame
        A row for each check and slice, with a check's worst slices first. `check` is its number from 1,
        `name` and `required` describe it, and `metric`, `by` and `slice` say which rows it measured. The
        `estimate` of the change has the interval `low` to `high`: in the metric's units or, where `relative`
        is True, as a fraction of the baseline. Then come its `verdict`, `n_labeled` and a `note`.
    baseline, candidate : str
        The two models. Of several candidates, this is the best.
    alpha : float
        The error rate.
    sequential : bool
        Whether the verdict stays valid however often you look.
    notes : tuple of str
        What was missing, left out or reweighted, and any cautions.
    account : Account
        Which rows count: the `unit`, and the `findings` of each automatic rule that acted on any check.
    """

    verdict: Outcome
    checks: pd.DataFrame
    baseline: str
    candidate: str
    alpha: float
    sequential: bool
    notes: tuple[str, ...]
    account: Account

    @property
    def headline(self) -> str:
        """The verdict as a sentence."""
        pair = f"{self.candidate} against {self.baseline}"
        if self.verdict == "pass":
            total = self.checks["check"].nunique()
            checks = {1: "the check", 2: "both checks"}.get(total, f"all {total} checks")
            return f"Pass: {pair} meets {checks}."
        rows = self.checks[self.checks["verdict"] == self.verdict].to_dict("records")
        names = listing(list(dict.fromkeys(map(_subject, rows))))
        if self.verdict == "fail":
            return f"Fail: {pair} falls short on {names}."
        return f"Undecided: {pair} fails no check, but the data do not settle {names}."

    @property
    def lines(self) -> list[list[str]]:
        """The short table, under HEADER. Slices that pass share a line."""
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
        any_alarm = self.checks["required"].str.startswith("no clear").any()
        wider = " Those of 'no clear' checks are wider, to limit false alarms." if any_alarm else ""
        return f"Intervals have {100 * (1 - self.alpha):g}% confidence, {looks}.{wider}"

    def __str__(self) -> str:
        return "\n".join([self.headline, "", aligned(HEADER, self.lines, 3), "", self.validity, *self.notes])


def table_line(row: Any) -> list[str]:
    figures = [row["estimate"], row["low"], row["high"]]
    scale, sign = (100, "%") if row["relative"] else (1, "")
    # Two digits of the interval's width, and never so few that an end reads as 0, since its sign may decide.
    sizes = [abs(size) * scale for size in (row["high"] - row["low"], row["low"] * 10, row["high"] * 10)]
    digits = max((1 - math.floor(math.log10(size)) for size in sizes if 1e-12 < size < math.inf), default=1)

    def shown(value: float) -> str:
        if math.isnan(value):
            return "-"
        return f"{value * scale:+z,.{max(digits, 1)}f}{sign if math.isfinite(value) else ''}"

    estimate, low, high = map(shown, figures)
    interval = "-" if low == "-" else f"{low} to {high}"
    return [row["verdict"], _subject(row), row["required"], estimate, interval]


def _subject(row: Any) -> str:
    return str(row["name"]) if pd.isna(row["by"]) else f"{row['name']} for {row['by']} {row['slice']}"
