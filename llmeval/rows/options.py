"""Everything that a user may choose about an analysis, in the one object that all analyses take."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self, get_args

from llmeval.errors import InputError, require_choice, require_whole
from llmeval.rows.design import Design
from llmeval.stats.options import Assumption, Blanks, Failures, MeanOver, Options, require_margin

# The options of the fixed-sample estimator, which a sequential test has no use for.
_ONE_LOOK_ONLY = ("method", "interval", "population", "covariates", "macro", "min_bin_size")
_OF_THE_DESIGN = ("bounds", "higher_is_better", "mean_over", "failures", "blanks")
_WORKED_OUT = ("design", "margin_given", "run_limits", "fresh_tries")


@dataclass(frozen=True)
class Keywords:
    """A dataclass whose fields are keywords of a public function."""

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> Self:
        """The fields among the function's `arguments`, which it passes as `locals()`."""
        return cls(**{entry.name: arguments[entry.name] for entry in fields(cls) if entry.name in arguments})


@dataclass(frozen=True, kw_only=True)
class AnalysisOptions(Options, Keywords):
    """The estimator's options, and those that need a table. `llmeval.compare` describes each.

    `design` holds those of the options that somebody has stated, as against their defaults. So does
    `margin_given`, since a stopped table brings a margin of its own.
    """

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
    blanks: Blanks | None = None
    mean_over: MeanOver = "items"
    design: Design = field(default_factory=Design)
    margin_given: bool = False

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> Self:
        """The options among a function's `arguments`, of which None stands for "not given"."""
        given = {name: value for name, value in arguments.items() if value is not None}
        stated = Design(**{name: given[name] for name in _OF_THE_DESIGN if name in given})
        more = {"design": Design().filled_from(stated, "given"), "margin_given": "margin" in given}
        return super().among(given | more)

    def under(self, known: Design) -> Self:
        """The options with each fact that was not given taken from what is `known`."""
        changed = Design(**{name: value for name, value in self.chosen().items() if name in _OF_THE_DESIGN})
        given = self.design.filled_from(changed, "given")
        design = Design(**known.facts() | given.facts(), origins={**known.origins, **given.origins})  # type: ignore[arg-type]
        facts: dict[str, Any] = {
            name: value for name, value in design.facts().items() if name in _OF_THE_DESIGN
        }
        return replace(self, design=design, **facts)

    def without(self, *names: str) -> Self:
        """The options with these facts back at their defaults."""
        defaults: dict[str, Any] = {name: getattr(type(self)(), name) for name in names}
        origins = {name: origin for name, origin in self.design.origins.items() if name not in names}
        unstated: dict[str, Any] = dict.fromkeys(names)
        return replace(self, design=replace(self.design, origins=origins, **unstated), **defaults)

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "covariates", tuple(listed(self.covariates)))
        require_margin(self.margin)
        require_choice("failures", self.failures, get_args(Failures))
        require_choice("mean_over", self.mean_over, get_args(MeanOver))
        if self.blanks is not None:
            require_choice("blanks", self.blanks, get_args(Blanks))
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
        options = [entry for entry in fields(self) if entry.name not in _WORKED_OUT]
        return {
            entry.name: value for entry in options if (value := getattr(self, entry.name)) != entry.default
        }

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
    def pair(self) -> tuple[str, str] | None:
        """The baseline and the candidate, if both are named."""
        return (
            None
            if self.baseline is None or self.candidate is None
            else (str(self.baseline), str(self.candidate))
        )

    @property
    def names_a_model(self) -> bool:
        return self.baseline is not None or self.candidate is not None


def listed(names: str | Sequence[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())
