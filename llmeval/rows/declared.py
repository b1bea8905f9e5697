"""What a table's project has declared or recorded, as `read_scores` hands it on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from llmeval.project import find_project, is_own_label
from llmeval.rows.design import Design
from llmeval.scores.directions import direction_by_name
from llmeval.scores.schema import criterion_in, folded


@dataclass(frozen=True)
class Declared:
    """`label` is the name that the table's label had. `settings` are those of llmeval.toml.

    `criteria` holds, by column, the direction and the scale with which raters were asked. A log's label
    is named after its metric, and then has another name as a `criterion`.
    """

    label: str
    settings: Mapping[str, Any]
    criteria: Mapping[str, Mapping[str, Any]]
    criterion: str = ""

    @classmethod
    def at(cls, source: Any) -> "Declared":
        """From the `attrs` of a table that was read, or else from the project of files that will be."""
        attrs = getattr(source, "attrs", None)
        if attrs is None:
            given = source if isinstance(source, list | tuple) else [source]
            paths = [Path(path) for path in given if isinstance(path, str | PathLike)]
            attrs = {"design": find_project(paths).declared} if paths else {}
        label = str(attrs.get("metric", "label"))
        return cls(label, attrs.get("design", {}), attrs.get("criteria", {}), criterion_in(attrs))

    @property
    def checks(self) -> Sequence[Any]:
        return list(self.settings.get("check", ()))

    @property
    def weighted_by_user(self) -> bool:
        """Whether the table is an experiment's, whose column `weight` already makes users count alike."""
        return bool(self.settings.get("weighted_by_user"))

    def design_of(self, metric: str) -> Design:
        """The facts about one metric. A metric has one direction, in every command."""
        name = self.label if metric == "label" else metric
        facts: dict[str, Any] = {key: self.settings.get(key) for key in ("mean_over", "failures", "blanks")}
        # The file's own bounds and direction are those of the label that it names.
        if is_own_label(self.settings, (self.criterion or self.label) if metric == "label" else metric):
            facts |= _scale(self.settings)
        criteria = {folded(column): own for column, own in self.criteria.items()}
        # The label also goes by the name that its column had.
        criteria.setdefault(folded(self.label), criteria.get("label", {}))
        criterion = criteria.get(folded(metric), {})
        by_weights = self.weighted_by_user and facts["mean_over"] == "units"
        return (
            Design()
            .filled_from(Design(mean_over="units" if by_weights else None), "recorded")
            .filled_from(Design(**facts), "given")
            .filled_from(Design(**_scale(criterion)), "recorded")
            .filled_from(Design(higher_is_better=self._direction_in_checks(name)), "given")
        )

    def direction(self, metric: str) -> bool | None:
        """Whether more of the metric is better, or None if nobody has said and its name could mean either."""
        known = self.design_of(metric).higher_is_better
        return direction_by_name(self.label if metric == "label" else metric) if known is None else known

    def _direction_in_checks(self, name: str) -> bool | None:
        own = [check for check in self.checks if folded(check.get("metric", "label")) == folded(name)]
        stated = {not check["lower_is_better"] for check in own if "lower_is_better" in check}
        return stated.pop() if len(stated) == 1 else None


def _scale(written: Mapping[str, Any]) -> dict[str, Any]:
    bounds, lower = written.get("bounds"), written.get("lower_is_better")
    return {"bounds": bounds and tuple(bounds), "higher_is_better": None if lower is None else not lower}
