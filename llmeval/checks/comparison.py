"""The answer of a comparison, in numbers and in words."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from llmeval.checks.effect import Effect
from llmeval.rows import Account, Hypothesis
from llmeval.text import Displayed, aligned, counted, decimal_style, evidence, figure, listing, span

if TYPE_CHECKING:  # `ab status` does without pandas, which is slow to load.
    import pandas as pd

MARGIN_NOTE = "With a margin, p is measured against a loss of that size, and not against a tie."


@dataclass(frozen=True, kw_only=True, repr=False)
class Comparison(Displayed, Hypothesis):
    """The result of `compare`. Differences are candidate minus baseline, in the label's units.

    Parameters
    ----------
    baseline, candidate : str
        The two models.
    alpha, margin, alternative, higher_is_better, bounds
        As they were given to `compare`.
    estimate : float
        The difference.
    low, high : float
        Its confidence interval or, for a sequential test, its confidence sequence as it stands.
    p_value : float
        For a loss of exactly `margin`, which by default is no difference.
    verdict : str
        "better", "not worse", "worse" or "inconclusive". The shift tests add their own, such as "assumption
        contradicted". `decision` gives it as a sentence.
    method : str
        The estimator or test that was used.
    paired : bool
        Whether the models were compared item by item.
    n_labeled, n_unlabeled : int
        The numbers of items with and without a label.
    judges : tuple of str
        The judge columns that were used.
    notes : tuple of str
        What was left out or reweighted, and any cautions.
    se : float or None
        The standard error, for one look.
    effective_labels : float or None
        The number of labeled items that alone would be as precise, for one look at whole labeled items.
    e_value : float or None
        A sequential test's evidence, which decides at 1 / alpha.
    first_crossing : int or None
        The number of labeled items at which that evidence was first decisive.
    assumption : str or None
        What a shift test assumed.
    path : DataFrame or None
        The course of a sequential test: `labels`, `estimate`, `low`, `high` and `log_e_value`.
    metric : str
        The column that served as the label.
    unit : str
        What was taken as one independent draw: "item", "question", "cluster" or a column of users.
    n_missing : int
        The failed requests and skipped labels that were counted at their worst.
    account : Account
        Which rows count: the `unit`, and the `findings` of each automatic rule that acted.
    slices : DataFrame or None
        With `by`, a row for each value, worst first: `estimate`, `low`, `high`, `verdict`, `n_labeled`, and a
        `note` where the labels allow no comparison. The error rate `alpha` covers all rows together.
    """

    estimate: float
    low: float
    high: float
    p_value: float
    verdict: str
    method: str
    paired: bool
    n_labeled: int
    n_unlabeled: int
    judges: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    se: float | None = None
    effective_labels: float | None = None
    e_value: float | None = None
    first_crossing: int | None = None
    assumption: str | None = None
    path: "pd.DataFrame | None" = field(default=None, compare=False)
    metric: str = "label"
    unit: str = "item"
    n_missing: int = 0
    account: Account = field(default_factory=Account)
    slices: "pd.DataFrame | None" = field(default=None, compare=False)

    @classmethod
    def of(cls, hypothesis: Hypothesis, effect: Effect, metric: str) -> "Comparison":
        """The `effect` of the one check that the hypothesis makes."""
        shared = {name: value for name, value in vars(effect).items() if name in cls.__dataclass_fields__}
        cautions = (
            [*hypothesis.direction_notes, MARGIN_NOTE] if hypothesis.margin else hypothesis.direction_notes
        )
        shared["notes"] = tuple(dict.fromkeys(map(effect.account.design.worded, (*cautions, *effect.notes))))
        return cls(**vars(hypothesis), **shared, metric=metric, unit=effect.account.unit)

    @property
    def worse_slices(self) -> list[str]:
        """The values of `by` on which the candidate is shown to be worse."""
        if self.slices is None:
            return []
        return [str(value) for value in self.slices.iloc[:, 0][self.slices["verdict"] == "worse"]]

    @property
    def far_behind(self) -> bool:
        """Whether a test that looks only for a gain would, had it looked, have found a loss."""
        sign, only_gains = (1, "greater") if self.higher_is_better else (-1, "less")
        least_gain = sign * (self.low if self.higher_is_better else self.high)
        return self.alternative == only_gains and 2 * sign * self.estimate - least_gain < -self.margin

    @property
    def decision(self) -> str:
        """The verdict as a sentence."""
        sentence = self.decision_with(f"{self.margin:g}")
        if self.slices is None or not self.worse_slices or self.verdict == "worse":
            return sentence
        return f"{sentence} But it is worse on {self.slices.columns[0]} {listing(self.worse_slices)}."

    def decision_with(self, margin: str) -> str:
        """The verdict as a sentence, with the margin written as given."""
        new, old = self.candidate, self.baseline
        by_margin = f" by more than {margin}" if self.margin else ""
        values = "judge's scores" if self.account.design.judge else "labels"
        sentences = {
            "better": f"{new} is better than {old}.",
            "not worse": f"{new} is not worse than {old}{by_margin}.",
            "worse": f"{new} is worse than {old}{by_margin}.",
            "inconclusive": f"Inconclusive: the {values} so far do not settle how {new} compares with {old}.",
        }
        if self.verdict == "inconclusive" and (self.high < 0 if self.higher_is_better else self.low > 0):
            return f"{new} is worse than {old}. Whether it is worse{by_margin} is still open."
        if self.verdict == "inconclusive" and self.far_behind:
            return f"{new} is far behind {old}. This one-sided test cannot pass it, and needs no more labels."
        return sentences.get(self.verdict, f"{new} against {old}: {self.verdict}.")

    @property
    def significance(self) -> str:
        """The p-value in words."""
        return "p < 0.0001" if self.p_value < 1e-4 else f"p = {self.p_value:.2g}"

    def __str__(self) -> str:
        looks = "" if self.e_value is None else " This holds however often you look."
        sides = "" if self.alternative == "two-sided" else "one-sided "
        style = "+" + decimal_style(self.high - self.low)
        measure = "Difference" if self.metric == "label" else f"Difference in {self.metric}"
        rest = f" and {self.n_unlabeled:,} unlabeled" if self.n_unlabeled else ""
        if self.judges or self.n_unlabeled:
            rest += f"; judges: {', '.join(self.judges) or 'none'}"
        lines = [
            self.decision,
            f"{measure} {self.estimate:{style}}, {sides}{100 * (1 - self.alpha):g}% interval "
            f"{span(self.low, self.high, style)}, {self.significance}." + looks,
            f"{'Paired' if self.paired else 'Unpaired'}: {counted(self.n_labeled, 'labeled item')}{rest}.",
        ]
        if self.unit != "item":
            lines.append(f"Rows with the same {self.unit} count as one draw.")
        if self.effective_labels is not None and self.judges and self.n_unlabeled:
            lines.append(f"As precise as {self.effective_labels:,.0f} labeled items without a judge.")
        if self.e_value is not None:
            lines.append(self._evidence_line(self.e_value))
        if self.assumption:
            lines.append(f"Assumes {self.assumption}.")
        decision, *figures = lines
        worded = map(self.account.design.worded, figures)
        return "\n".join([decision, *worded, *self.notes, *self._slice_lines(style)])

    def _evidence_line(self, e_value: float) -> str:
        odds = evidence(e_value, f"a loss of exactly {self.margin:g}" if self.margin else "a tie")
        # A shift test spends part of alpha elsewhere, and needs its labels' backing too.
        needed = "" if self.assumption else f" ({1 / self.alpha:,.4g} to 1 decides)"
        if self.first_crossing is None:
            return f"{odds}{needed}."
        return f"{odds}{needed}. It was first enough after {counted(self.first_crossing, 'labeled item')}."

    def _slice_lines(self, style: str) -> list[str]:
        if self.slices is None:
            return []
        rows = [
            [str(value), verdict, figure(estimate, style), span(low, high, style), f"{labeled:,}"]
            for value, estimate, low, high, verdict, labeled, _ in self.slices.itertuples(index=False)
        ]
        header = [
            self.slices.columns[0],
            "verdict",
            "difference",
            "interval",
            self.account.design.worded("labeled"),
        ]
        return [
            "",
            aligned(header, rows, 2),
            f"Worst first. The intervals hold all together, with {100 * (1 - self.alpha):g}% confidence.",
        ]
