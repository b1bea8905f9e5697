"""What `evaluate` takes and gives."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal, Protocol

from llmeval.checks.check import Check
from llmeval.rows import Account, Finding
from llmeval.stats.options import Alternative

if TYPE_CHECKING:  # `ab status` does without pandas, which is slow to load.
    import pandas as pd

Outcome = Literal["pass", "fail", "undecided"]
# Missing values are put where they make the change "lowest" or "highest", or are "left out".
Missing = Literal["lowest", "highest", "left out"]


@dataclass(frozen=True)
class Looks:
    """The error rate, and whether it must hold for one look at the data or for any number."""

    alpha: float = 0.05
    sequential: bool = False
    alternative: Alternative = "two-sided"

    @property
    def tail(self) -> float:
        """The error rate spent on each end that is reported."""
        return self.alpha / 2 if self.alternative == "two-sided" else self.alpha

    def shared_by(self, claims: int) -> "Looks":
        """The looks for one of several claims that must hold all together (Bonferroni's bound)."""
        return replace(self, alpha=self.alpha / claims)


@dataclass(frozen=True, kw_only=True, repr=False)
class Measurement:
    """The change from the baseline to the candidate, under one reading of the rows.

    It is in the metric's units or, for a relative check, a share of the baseline's value. For a check with a
    limit, it is the candidate's own value. The evidence is against the check's `null`. A shift test's `claim`
    stands in for the verdict that an interval would give. `Comparison` describes the other fields.
    """

    estimate: float
    low: float
    high: float
    p_value: float = 1.0
    e_value: float | None = None
    first_crossing: int | None = None
    path: "pd.DataFrame | None" = field(default=None, compare=False)
    se: float | None = None
    effective_labels: float | None = None
    method: str = ""
    paired: bool = True
    n_labeled: int = 0
    n_unlabeled: int = 0
    judges: tuple[str, ...] = ()
    assumption: str | None = None
    claim: str | None = None
    findings: tuple[Finding, ...] = ()
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True, repr=False)
class Effect(Measurement):
    """The result of one check, under every reading of the rows and with missing values at their worst.

    `verdict` says what the interval shows, as `compare` words it, and `outcome` is what that means for the
    check. `notes` include the `account`'s findings.
    """

    verdict: str
    outcome: Outcome
    n_missing: int
    account: Account


class Measurable(Protocol):
    """A table's or an experiment's rows, with a way to measure what a check asks of them."""

    @property
    def account(self) -> Account: ...

    @property
    def n_missing(self) -> int:
        """The number of values that could be anything."""

    def measure(self, check: Check, looks: Looks, missing: Missing) -> Measurement:
        """Raises InputError if the rows allow no interval."""

    def second_readings(self) -> Sequence[tuple[Finding, "Measurable"]]:
        """The other ways in which the same rows can be understood, each with what suggests it."""
