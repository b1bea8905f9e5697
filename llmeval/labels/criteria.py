"""What raters are asked about each view. In a project, a name has one question, scale and direction."""

import json
import math
import re
import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict, cast

import numpy as np

from llmeval.arrays import Bounds, Floats
from llmeval.errors import InputError
from llmeval.labels.folder import Folder
from llmeval.labels.ratings import ProjectRatings, last_words
from llmeval.project import Project
from llmeval.scores.schema import folded

_WITH_SCALE = re.compile(r"(.*):\s*(-?[0-9.]+)\s*(?:-|\.\.)\s*(-?[0-9.]+)\s*")
_OTHER_NAME = "To rate something else, give it a name of its own, as in --label-column polite."


@dataclass(frozen=True)
class Criterion:
    """The name of a column of labels, the ends of its scale, and the question, if it has one of its own."""

    name: str
    low: float = 0.0
    high: float = 1.0
    ask: str = ""
    rubric: str = ""
    lower_is_better: bool = False

    def __post_init__(self) -> None:
        if not self.name or not -math.inf < self.low < self.high < math.inf:
            raise InputError(
                f"The criterion {self.name!r} needs a name, and a scale from a low to a higher number, "
                "as in --criterion fluency:1-5."
            )

    @classmethod
    def parse(cls, text: str, bounds: Bounds) -> "Criterion":
        name, scale = name_and_scale(text)
        return cls(name, *(scale or bounds))

    def check(self, value: float) -> None:
        if not self.low <= value <= self.high:
            raise InputError(f"{self.name} is a number from {self.low:g} to {self.high:g}, not {value:g}.")


class Facts(TypedDict, total=False):
    """What has been stated of a criterion. An empty `ask` is the labeling page's own question."""

    ask: str
    rubric: str
    bounds: list[float]
    lower_is_better: bool


def agree(one: Mapping[str, Any], other: Mapping[str, Any]) -> bool:
    """Whether two sets of facts can be of one criterion."""
    stated = [key for key in ("ask", "bounds", "lower_is_better") if one.get(key) not in (None, "")]
    return all(other.get(key) in (None, "", one[key]) for key in stated)


def meaning(facts: Facts) -> str:
    """What a criterion's name stands for, as the rest of a sentence that starts with it.

    >>> meaning({"ask": "Is it toxic?", "bounds": [0, 1], "lower_is_better": True})
    "answers 'Is it toxic?' and is better if lower"
    """
    low, high = facts.get("bounds", (0, 1))
    parts = [f"answers {facts['ask']!r}"] if facts.get("ask") else []
    if (low, high) != (0, 1):
        parts.append(f"runs from {low:g} to {high:g}")
    if facts.get("lower_is_better"):
        parts.append("is better if lower")
    return " and ".join(parts) or "runs from 0 to 1 and is better if higher"


def within(values: Floats, bounds: Sequence[float]) -> bool:
    return not ((values < bounds[0]) | (values > bounds[1])).any()


def name_and_scale(text: str) -> tuple[str, Bounds | None]:
    """The two parts of an option such as `--criterion fluency:1-5`.

    >>> name_and_scale("tone:-2..2"), name_and_scale("safe")
    (('tone', (-2.0, 2.0)), ('safe', None))
    """
    if ":" not in text:
        return text.strip(), None
    try:
        name, low, high = found.groups() if (found := _WITH_SCALE.fullmatch(text)) else ("", "", "")
        return name.strip(), (float(low), float(high))
    except ValueError:
        raise InputError(f"Cannot read the scale in {text!r}. Write it as in fluency:1-5.") from None


def settle_criterion(
    project: Project,
    name: str,
    *,
    ask: str | None = None,
    rubric: str | None = None,
    bounds: Bounds | None = None,
    lower_is_better: bool | None = None,
    on_page: bool = False,
    usual_bounds: Bounds | None = None,
    record: bool = True,
    ratings: ProjectRatings | None = None,
) -> Criterion:
    """The criterion of this name, from the options, `llmeval.toml` and the folder, where it is then recorded.

    Parameters
    ----------
    project : Project
    name : str
        The column's name. Its ratings go by `folded(name)`.
    ask, rubric, bounds, lower_is_better : optional
        The command's options; None where one was not given.
    on_page : bool, default False
        Raters will see the question and the scale, so the defaults are recorded too. A sheet shows neither.
    usual_bounds : (float, float), optional
        The page's scale, if nothing gives another. By default that of `ProjectCriteria.usual`.
    record : bool, default True
        False leaves the folder as it is, for a command that may yet refuse its input.
    ratings : ProjectRatings, optional
        The project's ratings, if the caller has read them already.

    Raises
    ------
    InputError
        If the criterion has ratings, and these answer another question, or have another scale or direction.
    """
    options = {"ask": ask, "rubric": rubric, "lower_is_better": lower_is_better}
    options = {key: value for key, value in options.items() if value is not None}
    given = cast(Facts, options | ({} if bounds is None else {"bounds": [float(end) for end in bounds]}))
    criteria = ProjectCriteria(project, ratings)
    facts: Facts = {**criteria.facts(name), **given}
    if on_page:
        usual = criteria.usual(name)
        scale = criteria.implied(name).get("bounds") or usual_bounds or usual["bounds"]
        facts = {"ask": "", "bounds": [float(end) for end in scale], **facts}
        if not facts["ask"] and folded(name) == "label":  # The page then asks whether it is good, or bad.
            facts.setdefault("lower_is_better", usual["lower_is_better"])
    low, high = facts.get("bounds", (0.0, 1.0))
    wording = facts.get("ask", ""), facts.get("rubric", "")
    criterion = Criterion(name, float(low), float(high), *wording, facts.get("lower_is_better", False))
    criteria.require_unchanged(name, given)
    if "bounds" in facts and "bounds" not in criteria.facts(name):
        criteria.require_within(name, facts["bounds"])
    if record:
        criteria.record(name, facts)
    return criterion


class ProjectCriteria:
    """The criteria that a project's `llmeval.toml` declares, and those that its folder has recorded."""

    def __init__(self, project: Project, ratings: ProjectRatings | None = None) -> None:
        self._project, self._folder = project, Folder(project.labels_folder)
        self._ratings = ratings or ProjectRatings(self._folder)
        if not isinstance(project.criteria, Mapping):
            raise InputError(f"{project.settings_file}: write each criterion under [criterion.NAME].")
        self._declared = {
            folded(name): checked_facts(entry, f"{project.settings_file}, [criterion.{name}]")
            for name, entry in project.criteria.items()
        }
        records = self._folder.read("criteria")
        # Two branches may each have recorded a name, so there can be several records that none replaces.
        replaced = {earlier for record in records for earlier in record.get("replaces", ())}
        self._records: dict[str, list[dict[str, Any]]] = {}
        for record in records:
            facts = {key: value for key, value in record.items() if key not in ("id", "name", "replaces")}
            checked_facts(facts, f"A record in {self._folder.path / 'criteria'}")
            if record.get("id") not in replaced:
                self._records.setdefault(str(record.get("name")), []).append(record)

    @property
    def declared(self) -> list[str]:
        return list(self._declared)

    @property
    def recorded(self) -> list[str]:
        return list(self._records)

    def facts(self, name: str, *others: Facts) -> Facts:
        """What is declared, recorded or stated by `others` of a criterion. Refuses one with two meanings."""
        declared = self._declared.get(folded(name), {})
        facts = dict(declared)
        for record in [*self._records.get(folded(name), ()), *map(dict, others)]:
            for key in Facts.__annotations__.keys() & record.keys():
                before, now = record[key], facts.setdefault(key, record[key])
                if key in declared and self._may_declare(name, key, before):
                    continue
                if key != "rubric" and before != now and (others or self._is_rated(name)):
                    raise self._changed(name, key, before, now)
        facts.pop("same_as", None)
        return cast(Facts, facts)

    def usual(self, name: str) -> dict[str, Any]:
        """The facts that hold where none are stated. The top of `llmeval.toml` may give the label's."""
        is_label = folded(name) == folded(self._project.columns.get("label", "label"))
        design = self._project.design if is_label else {}
        bounds, lower = design.get("bounds", [0.0, 1.0]), design.get("lower_is_better", False)
        return {"ask": "", "bounds": bounds, "lower_is_better": lower}

    def implied(self, name: str, values: Floats | None = None) -> dict[str, Any]:
        """The `usual` facts, if ratings with these `values`, or else the folder's, have been read with them.

        A sheet states none. If its values lie outside the usual scale, their scale is still to be named.
        """
        values = self._values(name) if values is None else values
        facts = self.usual(name) if len(values) else {}
        if facts and not within(values, facts["bounds"]):
            del facts["bounds"]
        return facts

    def as_declared(self, name: str) -> Facts:
        declared = self._declared.get(folded(name), {})
        return cast(Facts, {key: value for key, value in declared.items() if key != "same_as"})

    def undeclared(self, name: str, facts: Mapping[str, Any]) -> Facts:
        """Those of the facts on which `llmeval.toml` has no word."""
        declared = self._declared.get(folded(name), {})
        return cast(Facts, {key: value for key, value in facts.items() if key not in declared})

    def require_within(self, name: str, bounds: Sequence[float]) -> None:
        """Refuse a scale that the criterion's ratings do not fit."""
        if not within(values := self._values(name), bounds):
            raise InputError(
                f"In this project, {name} has ratings from {np.nanmin(values):g} to {np.nanmax(values):g}, "
                f"so it cannot be rated from {bounds[0]:g} to {bounds[1]:g}. Give their scale, as in "
                f"--bounds 1 5. {_OTHER_NAME}"
            )

    def require_unchanged(self, name: str, given: Facts) -> None:
        """Refuse options under which the criterion's ratings would mean something else."""
        facts: dict[str, Any] = {**self.implied(name), **self.facts(name)}
        for key, now in given.items():
            differs = key != "rubric" and facts.get(key, now) != now
            if differs and (key in self._declared.get(folded(name), ()) or self._is_rated(name)):
                raise self._changed(name, key, facts[key], now)

    def record(self, name: str, facts: Facts) -> None:
        """Keep the facts in the folder, unless it has them."""
        records = self._records.get(folded(name), [])
        held = [{key: record[key] for key in record.keys() & Facts.__annotations__} for record in records]
        if facts and held != [facts]:
            replaces = [record.get("id") for record in records]
            record = {"name": folded(name), **facts, "id": secrets.token_hex(8), "replaces": replaces}
            self._folder.append("criteria", [record])
            self._records[folded(name)] = [record]

    def rewords(self, name: str, before: str, now: str) -> bool:
        """Whether `llmeval.toml` says that the question `now` means the same as the one `before`."""
        return self.as_declared(name).get("ask") == now and self._may_declare(name, "ask", before)

    def _may_declare(self, name: str, key: str, recorded: object) -> bool:
        """Whether a declaration can take the place of a record, since the ratings keep their meaning."""
        if key == "ask":
            return not recorded or recorded in self._declared[folded(name)].get("same_as", ())
        return key != "bounds"

    def _is_rated(self, name: str) -> bool:
        return len(self._values(name)) > 0

    def _values(self, name: str) -> Floats:
        """Those of the criterion's ratings that count, with NaN for a skip."""
        ratings = self._ratings.frame()
        return last_words(ratings[ratings["criterion"] == folded(name)])["value"].to_numpy(float)

    def _changed(self, name: str, key: str, before: Any, now: Any) -> InputError:
        where = f"under [criterion.{name}] in {self._project.settings_file}"
        if key == "bounds":
            is_recorded = any("bounds" in record for record in self._records.get(folded(name), ()))
            declare = f" If the scale is wrong, write bounds = [{now[0]:g}, {now[1]:g}] {where}."
            return InputError(
                f"In this project, {name} is rated from {before[0]:g} to {before[1]:g}, and not from "
                f"{now[0]:g} to {now[1]:g}. {_OTHER_NAME}{'' if is_recorded else declare}"
            )
        if key == "lower_is_better":
            return InputError(
                f"In this project, a {'lower' if before else 'higher'} {name} is better. {_OTHER_NAME} "
                f"If the direction is wrong, write lower_is_better = {str(now).lower()} {where}."
            )
        same = f"ask = {json.dumps(now or before, ensure_ascii=False)}"
        if before and now:
            same += f" and same_as = [{json.dumps(before, ensure_ascii=False)}]"
        asked = f"answers {before!r}" if before else "has been rated without a question of its own"
        instead = repr(now) if now else "the page's own question"
        return InputError(
            f"In this project, {name} {asked}, so it cannot answer {instead}. "
            f"{_OTHER_NAME} If both mean the same, write {same} {where}."
        )


def checked_facts(entry: object, place: str) -> dict[str, Any]:
    """A criterion's keys and values, if they are of the right kinds."""

    def is_scale(ends: Any) -> bool:
        numbers = isinstance(ends, list) and [type(end) in (int, float) for end in ends] == [True, True]
        return numbers and -math.inf < ends[0] < ends[1] < math.inf

    def is_texts(texts: Any) -> bool:
        return isinstance(texts, list) and all(isinstance(text, str) for text in texts)

    kinds: dict[str, tuple[Callable[[Any], bool], str]] = {
        "ask": (lambda value: isinstance(value, str), "a text in quotes"),
        "rubric": (lambda value: isinstance(value, str), "a text in quotes"),
        "bounds": (is_scale, "a low and a higher number, as in [1, 5]"),
        "lower_is_better": (lambda value: isinstance(value, bool), "true or false"),
        "same_as": (is_texts, 'a list of earlier wordings, as in ["Is it rude?"]'),
    }
    if not isinstance(entry, Mapping):
        raise InputError(f"{place} must be a table with some of the keys {', '.join(kinds)}.")
    for key, value in entry.items():
        if key not in kinds:
            raise InputError(f"{place} has the key {key!r}. The keys are {', '.join(kinds)}.")
        is_right, kind = kinds[key]
        if not is_right(value):
            raise InputError(f"{place}: {key} must be {kind}, not {value!r}.")
    return dict(entry)
