"""What is fixed when an experiment is created."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import get_args

from llmeval.checks.check import Check
from llmeval.checks.effect import Looks
from llmeval.checks.sequential.evidence import label_bounds
from llmeval.errors import InputError, require_choice, require_fraction, require_whole
from llmeval.rows import Design, Hypothesis, Keywords
from llmeval.scores.directions import FAILURE_RATE
from llmeval.stats.options import Failures, MeanOver

_LARGEST_BLOCK = 1_000_000  # A block is read whole, so it must fit in memory.
_MOST_CANDIDATES = 50  # Each needs a label at every step, so nobody tests so many at once.


@dataclass(frozen=True, kw_only=True)
class Settings(Hypothesis, Keywords):
    """Each field is a parameter of `ABTest`, but `candidate` is the first one, and the others follow.

    `columns` are the project's names for the columns, by the part that each plays. `mean_over_file` is the
    llmeval.toml that `mean_over` was taken from, if it was.
    """

    other_candidates: tuple[str, ...] = ()
    paired: bool = True
    items_per_label: int = 20
    max_labels: int | None = None
    candidate_share: float | None = None
    failures: Failures = "unknown"
    checks: tuple[Check, ...] = ()
    seed: int = 0
    mean_over: MeanOver | None = None
    mean_over_file: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        label_bounds(self)
        if not all(self.arms):
            raise InputError("A model's name is empty. Give the names that the column 'model' will hold.")
        if len(set(self.arms)) < len(self.arms):
            raise InputError(f"A model is named twice among {', '.join(self.arms)}. Name each once.")
        require_whole("The number of candidates", len(self.candidates), 1, _MOST_CANDIDATES)
        require_whole("items_per_label", self.items_per_label, 1, _LARGEST_BLOCK)
        require_whole("seed", self.seed, 0)
        require_choice("failures", self.failures, get_args(Failures))
        if self.mean_over is not None:
            require_choice("mean_over", self.mean_over, get_args(MeanOver))
        cluster = self.columns.get("cluster")
        if self.mean_over == "items" and cluster not in (None, self.columns.get("item", "item")):
            raise InputError(
                f"{self.mean_asked_for}, but cluster_column names {cluster!r}, and an experiment with users "
                "can only measure the mean over users. For that, pass --mean-over units. For the mean over "
                "items, run `llmeval compare` on the log."
            )
        if self.max_labels is not None:
            require_whole("max_labels", self.max_labels, len(self.arms))
        if self.candidate_share is not None:
            require_fraction("candidate_share", self.candidate_share)
            if self.paired:
                raise InputError("A candidate's share belongs to split traffic. Add --unpaired, or drop it.")
        if self.failures == "ignore" and any(check.metric == FAILURE_RATE for check in self.checks):
            raise InputError(
                "With failures set to ignore, by option or in llmeval.toml, the guardrail on failed requests "
                "would always hold. Drop the guardrail, or pass --failures unknown."
            )
        for check in self.checks:
            if check.metric.partition("_")[0] in ("label", "judge") or check.pass_at or check.pass_all:
                raise InputError(
                    f"The check of {check.title} cannot be a guardrail, which is a measure that every row "
                    "has, such as latency. Remove it: the experiment itself tests the labels, with --margin."
                )

    @classmethod
    def from_json(cls, text: str) -> "Settings":
        def with_tuples(fields: dict[str, object]) -> dict[str, object]:
            return {
                name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()
            }

        settings = json.loads(text, object_hook=with_tuples)
        settings.pop("ask", None)  # The page's question lies beside them, and comes later.
        return cls(**settings | {"checks": tuple(Check(**check) for check in settings.get("checks", ()))})

    def to_json(self) -> str:
        return json.dumps(asdict(self), default=lambda number: number.tolist())

    @property
    def candidates(self) -> tuple[str, ...]:
        return self.candidate, *self.other_candidates

    @property
    def arms(self) -> tuple[str, ...]:
        """All models. The store knows each by its place here."""
        return self.baseline, *self.candidates

    @property
    def block_length(self) -> int:
        """In items, each of which is one row of split traffic, or a row of each model of paired traffic."""
        return self.items_per_label * (1 if self.paired else len(self.arms))

    @property
    def most_steps(self) -> int | None:
        return self.max_labels and self.max_labels // (1 if self.paired else len(self.arms))

    @property
    def label_check(self) -> Check:
        """What the experiment asks of the labels."""
        return Check(lower_is_better=not self.higher_is_better, margin=self.margin, bounds=label_bounds(self))

    @property
    def looks(self) -> Looks:
        """The error rate of the labels' test, which the candidates share."""
        return Looks(self.alpha, sequential=True, alternative=self.alternative)

    @property
    def mean_asked_for(self) -> str:
        """The start of a message, which says who asked for the `mean_over`."""
        if self.mean_over_file:
            return f'{self.mean_over_file} set mean_over = "{self.mean_over}" for this experiment'
        return f"This experiment is to measure the mean over {self.mean_over} (--mean-over)"

    def design_of_rows(self, by_user: bool) -> Design:
        """What these settings say about the experiment's rows."""
        facts = Design(
            bounds=label_bounds(self),
            higher_is_better=self.higher_is_better,
            mean_over=self.mean_over or ("units" if by_user else "items"),
            failures=self.failures,
        )
        return Design().filled_from(facts, "recorded")

    def arm_of(self, candidate: str | None) -> int:
        if candidate is None and not self.other_candidates:
            return 1
        if candidate not in self.candidates:
            raise InputError(f"Name one of the candidates with --candidate: {', '.join(self.candidates)}.")
        return self.arms.index(candidate)

    def assign(self, user: object, share: float | None = None) -> str:
        """The model for this user. A larger candidate share keeps those who had a candidate with it."""
        if self.paired:
            raise InputError("In a paired experiment every model answers every user. Start one --unpaired.")
        key = json.dumps([int(self.seed), self.arms, str(user).strip()])
        digest = hashlib.blake2b(key.encode(), digest_size=16).digest()
        if share is None:
            share = self.candidate_share or len(self.candidates) / len(self.arms)
        require_fraction("candidate_share", share)
        if int.from_bytes(digest[:8]) >= share * 2**64:
            return self.baseline
        return self.candidates[int.from_bytes(digest[8:]) % len(self.candidates)]
