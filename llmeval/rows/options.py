"""Everything that a user may choose about an analysis, in the one object that all analyses take."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self, get_args

from llmeval.errors import InputError, require_choice, require_whole
from llmeval.stats.options import Assumption, Failures, Options, require_margin

# The options of the fixed-sample estimator, which a sequential test has no use for.
_ONE_LOOK_ONLY = ("method", "interval", "population", "covariates", "macro", "min_bin_size")


@dataclass(frozen=True)
class Keywords:
    """A dataclass whose fields are keywords of a public function."""

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> Self:
        """The fields among the function's `arguments`, which it passes as `locals()`."""
        return cls(**{it.name: arguments[it.name] for it in fields(cls) if it.name in arguments})


@dataclass(frozen=True, kw_only=True)
class AnalysisOptions(Options, Keywords):
    """The estimator's options, and those that need a table. `llmeval.compare` describes each."""

    covariates: Sequence[str] = ()
    macro: bool = False
    failures: Failures = "unknown"
    baseline: str | None = None
    candidate: str | None = None
    margin: float = 0.0
    higher_is_better: bool = True
    sequential: bool = False
    assume: Assumption | None = None
    pass_at: int | None = None
    pass_all: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "covariates", tuple(listed(self.covariates)))
        require_margin(self.margin)
        require_choice("failures", self.failures, get_args(Failures))
        if self.pass_at is not None and self.pass_all is not None:
            raise InputError("Ask for --pass-at or --pass-all, one at a time.")
        for name, k in (("pass_at", self.pass_at), ("pass_all", self.pass_all)):
            if k is not None:
                require_whole(name, k, 1)
        if any(hasattr(name, "columns") for name in (self.baseline, self.candidate)):
            raise InputError("baseline is a model's name. To compare two tables, pass them in one list.")
        if self.sequential and (unusable := [name for name in self.chosen() if name in _ONE_LOOK_ONLY]):
            named = " or ".join(f"--{name.replace('_', '-').removesuffix('s')}" for name in unusable)
            raise InputError(f"A sequential test takes no {named}. Leave out that, or --sequential.")
        if self.assume is not None and not self.sequential:
            raise InputError("The shift assumptions belong to sequential tests. Add --sequential.")

    def chosen(self) -> dict[str, Any]:
        """The options that differ from their defaults."""
        return {it.name: value for it in fields(self) if (value := getattr(self, it.name)) != it.default}

    @property
    def k(self) -> int:
        """The number of samples in pass@k or pass^k, and 0 for a plain mean."""
        return self.pass_at or self.pass_all or 0

    @property
    def pass_rate(self) -> str:
        return f"pass{'@' if self.pass_at else '^'}{self.k}"

    @property
    def level(self) -> str:
        return f"{100 * (1 - self.alpha):g}%"

    @property
    def names_a_model(self) -> bool:
        return self.baseline is not None or self.candidate is not None


def listed(names: str | Sequence[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())
