"""Decide which of a table's columns play which part."""

import logging
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from llmeval.errors import InputError
from llmeval.scores.nested import holds
from llmeval.scores.schema import (
    ANALYSED,
    INPUT_COLUMNS,
    KNOWN,
    PERIOD_COLUMNS,
    QUESTION_COLUMNS,
    RATER_NAMES,
    REFERENCE_VERSION,
    RESPONSES,
    TEXTS,
    TIME_COLUMNS,
    UNIT_IDS,
    VERSION,
    folded,
    is_draw_column,
    is_judge_name,
    standard_name,
)
from llmeval.scores.source import HEAD_ROWS, Source, shown
from llmeval.scores.transcripts import ATTACHED, MESSAGES, attached_columns
from llmeval.scores.values import NUMBER, as_text, parse_numbers

_PROSE_NAME = re.compile(
    r"_(reason(ing|s)?|explanation|rationale|justification|critique|feedback|comments?|notes?"
    r"|raw|text|output|response|reply|answer|prompt|model|name|error|status|version)$"
)
_LABEL_NAME = re.compile(r"label|human|gold|truth|correct|rating|grade|annot|expert|verdict|passed")
# A column with no more distinct texts than this holds verdicts, and not prose.
_FEW_WORDS = 20
# Among the columns to keep, this stands for every judge's texts, whatever their names.
REASONING = "judge_reasoning"
# A judge's column is prose if it has over this many distinct texts for each cell that reads as a score.
_TEXTS_PER_SCORE = 4
# Rows searched for labels under another name: labels are sparse, but parsing every column is slow.
_SEARCHED_ROWS = 100_000
# A column with no more values than this may say how rows were chosen, as a language or a week does.
FEW_VALUES = 100
# With fewer rows to a value, a column holds ids or measurements.
ROWS_A_VALUE = 5
# A date in ISO 8601 or with the year last; or seconds since 1970, from 2014 to 2033, or thousandths of them.
_TIME = r"\d{4}[-/]\d\d[-/]\d\d|\d\d?[-/.]\d\d?[-/.]\d{4}|1[4-9]\d{8}(\d{3}){0,3}(\.\d*)?$"
_CELLS_TO_TELL = 20
# Longer values are texts, such as a system prompt, which would take much memory to keep for every row.
_LONGEST_VALUE = 100
_LOOKALIKES = {
    "model": "model_name|model_id|system|models",
    "item": "((item|question|prompt|example|doc)_|q)?id",
    "judge": ".+judge(_?score)?|judge[^_].*",
}

notes = logging.getLogger("llmeval")


def may_be_trait(name: str) -> bool:
    """Whether a column of this name describes the rows, and is none that an analysis has another use for.

    The responses are no such column: equal ones need no label, so they would always seem to predict that.
    """
    plain = folded(name)
    others = ("comment", "run_label", "run_origins", "index")
    ours = plain in (*ANALYSED, *RESPONSES, MESSAGES, *others) and plain != "status"
    ours = ours or plain.endswith(REFERENCE_VERSION)
    return not (
        ours or is_judge_name(plain) or plain.startswith(("unnamed", "unused_", "draw", "stop_", "skipped_"))
    )


def distinct_values(column: pd.Series, most: int = FEW_VALUES) -> set[object] | None:
    """A column's values, with None for a blank; or None unless they are plain, short and few enough."""
    # The first rows show most columns to have long or many values, at little cost.
    for cells in (column.head(_CELLS_TO_TELL), column.head(HEAD_ROWS), column):
        try:
            values = cells.dropna().unique().tolist()
        except (TypeError, NotImplementedError):  # Lists and objects cannot be hashed.
            return None
        if len(values) > most or any(len(str(value)) > _LONGEST_VALUE for value in values):
            return None
    return {*values, None} if column.hasnans else set(values)


def may_be_clue(column: pd.Series) -> bool:
    """Whether a column may show how the rows were chosen or ordered, so that an analysis must read it.

    Two models' rows may have few values where the whole table has more, so the limit here is higher.
    """
    most = max(FEW_VALUES, min(len(column), HEAD_ROWS) // ROWS_A_VALUE)
    return may_be_trait(str(column.name)) and (
        distinct_values(column, most) is not None or holds_times(column)
    )


def holds_times(column: pd.Series) -> bool:
    """Whether the first cells are points in time: typed as such, written as dates, or counted from 1970."""
    cells = column.head(HEAD_ROWS).dropna().head(_CELLS_TO_TELL)
    if cells.empty or cells.dtype.kind == "M":
        return not cells.empty
    return bool(as_text(cells).str.match(_TIME).all())


def design_columns(table: pd.DataFrame) -> list[str]:
    """The names of the columns that may tell an analysis the rows' units, order and raters."""
    names = [*UNIT_IDS, *TIME_COLUMNS, *PERIOD_COLUMNS, *RATER_NAMES]
    questions = [name for wanted in QUESTION_COLUMNS for name in table.columns if folded(name) == wanted]
    if len(questions) > 1:
        # A few system prompts, or a column that only some models fill, must not hide the questions beside it.
        texts = [as_text(table[name].head(HEAD_ROWS)) for name in questions]
        if texts[0].nunique() <= FEW_VALUES or any(column.hasnans for column in texts):
            names += map(folded, questions)
    return names


def holds_prose(name: str, column: pd.Series) -> bool:
    """Whether a `judge_*` column is text, rather than scores of which some cannot be read."""
    if folded(name).endswith(("_reasoning", VERSION)):
        return True
    named_so = bool(_PROSE_NAME.search(folded(name)))
    if column.dtype.kind in "fiub":
        return named_so and bool(len(column)) and not column.count()
    text = as_text(column).dropna()
    if named_so:
        return bool(2 * text.str.replace(",", ".").str.fullmatch(NUMBER).sum() <= len(text))
    values, unreadable = parse_numbers(text)
    readable = np.count_nonzero(~np.isnan(values))
    return name != "judge" and text[unreadable].nunique() > _TEXTS_PER_SCORE * int(readable)


@dataclass(frozen=True)
class Layout:
    """The user's names for our columns, and the further columns to keep (None for all)."""

    mapped: Mapping[str, str]
    judges: Sequence[str] | None = None
    keep: Collection[str] | None = None
    metrics: Sequence[str] = ()
    labels_elsewhere: bool = False
    expect_labels: bool = True
    rated: Collection[str] = ()  # Columns of labels that may be absent, since the labeling page fills them.
    declared: Collection[str] = ()  # The parts that only the project names, and that a table may lack.

    @classmethod
    def from_options(
        cls,
        judge_columns: Sequence[str] | None = None,
        metric: Sequence[str] | None = None,
        keep: Collection[str] | None = None,
        **columns: str | None,
    ) -> "Layout":
        """From `read_scores`' options, in which one name may stand for a list of one."""
        keep = [keep] if isinstance(keep, str) else keep
        if keep is not None and "response" in keep:
            keep = [*keep, *ATTACHED]
        return cls(
            {option.removesuffix("_column"): name for option, name in columns.items() if name is not None},
            [judge_columns] if isinstance(judge_columns, str) else judge_columns,
            keep,
            [metric] if isinstance(metric, str) else metric or (),
        )

    def with_declared(self, columns: Mapping[str, str]) -> "Layout":
        """With the project's names for the parts that no option names."""
        declared = [role for role in columns if role not in self.mapped]
        return replace(self, mapped={**columns, **self.mapped}, declared=[*self.declared, *declared])

    def expected(self) -> list[str]:
        return [*self.mapped.values(), *(self.judges or ())]

    def text_columns(self, names: Collection[str]) -> dict[str, str]:
        """Which of a table's columns holds each of the texts."""
        own = {standard_name(name): name for name in names}
        if inputs := [name for wanted in INPUT_COLUMNS for name in names if folded(name) == wanted]:
            own.setdefault("prompt", inputs[0])
        own |= {
            role: name
            for role, wanted in self.mapped.items()
            for name in names
            if folded(name) == folded(wanted)
        }
        texts = {text: own[text] for text in (*TEXTS, *RESPONSES) if text in own}
        # A column of messages that is named as the prompt is no transcript of the response.
        return texts | {name: own[name] for name in attached_columns(own) if own[name] not in texts.values()}

    def digested(self, names: Collection[str]) -> list[str]:
        """The texts that are compared but not shown, given a table's columns."""
        if self.keep is None:
            return []
        texts, kept = self.text_columns(names), set(map(folded, self.keep))
        present = {*map(standard_name, names), *texts}
        question = [name for name in QUESTION_COLUMNS if name in present][:1]
        asked = [text for text in texts if f"{text}_digest" in kept]
        if "response_digest" in kept and MESSAGES in texts and "response_digest" not in present:
            asked.append("response")
        return list(
            dict.fromkeys([*(text for text in question if text in texts and text not in kept), *asked])
        )

    def needed(self, head: pd.DataFrame) -> list[str]:
        """The columns to read whole, and those of the digests."""
        texts, digested = self.text_columns(head.columns), self.digested(head.columns)
        if "response" in digested:
            digested += ATTACHED
        return list(dict.fromkeys([*self.choose(head), *(texts[text] for text in digested if text in texts)]))

    def choose(self, head: pd.DataFrame) -> list[str]:
        """The columns to read whole, given a table's first rows."""
        names = {name: standard_name(name) for name in head.columns.tolist()}
        if self.keep is None:
            return list(names)
        texts, kept = self.text_columns(names), set(map(folded, self.keep))
        mapped = [name for role, name in self.mapped.items() if role not in texts or role in kept]
        asked = {*mapped, *(self.judges or ()), *self.keep, *design_columns(head)}
        unlabeled = not self.labels_elsewhere and "label" not in (*names.values(), *self.mapped)

        def wanted(name: str, standard: str) -> bool:
            if standard in ANALYSED or is_draw_column(standard) or holds(name, asked):
                return True
            if folded(name).endswith(VERSION) or folded(name).startswith("skipped_"):
                return True
            if is_judge_name(standard):
                cells = head[name]
                return folded(REASONING) in kept or not (
                    cells.dtype.kind == "O" and holds_prose(standard, cells) and cells.nunique() > _FEW_WORDS
                )
            if name not in (texts.get(text) for text in RESPONSES) and may_be_clue(head[name]):
                return True
            # Any other column may be the labels under another name.
            return unlabeled and standard not in TEXTS and name not in texts.values()

        return [name for name, standard in names.items() if wanted(name, standard)]

    def apply(self, source: Source) -> list[str]:
        """Rename the columns in place, and return the names of those that hold judges' scores."""
        old = source.frame.columns.tolist()
        pairs = [(role, _find(source, name, f"--{role}-column")) for role, name in self.mapped.items()]
        for name in dict.fromkeys(_find(source, name, "--judge-column") for name in self.judges or ()):
            standard = standard_name(name)
            pairs.append((standard if is_judge_name(standard) else f"judge_{standard}", name))
        roles = dict(pairs)
        if len(roles) < len(pairs) or roles.get("label") in [name for _, name in pairs[len(self.mapped) :]]:
            raise InputError(f"{source.name}: one column cannot play two parts. Check --judge-column.")
        # A column that names the task or the cluster, or holds a text, also stays under its own name.
        copied = {name for name in old if standard_name(name) in TEXTS}
        moved = {name for role, name in pairs if role not in ("task", "cluster")} - copied
        new: dict[str, str] = {}
        for name in old:
            standard = standard_name(name)
            parts = [role for role, column in pairs if column == name]
            if name not in moved and roles.get(standard) != name:
                unused = standard in roles or (self.judges is not None and is_judge_name(standard))
                parts.insert(0, f"unused_{standard}" if unused else standard)
            for part in parts:
                if part in new:
                    raise InputError(
                        f"{source.name} has both {new[part]!r} and {name!r}. Rename or remove one."
                    )
                new[part] = name
        if list(new) != old:
            source.frame = pd.DataFrame({part: source.frame[name] for part, name in new.items()}, copy=False)
            source.written_as = new
        judges = [name for name in new if is_judge_name(name)]
        return [name for name in judges if name in roles or not holds_prose(name, source.frame[name])]


def _find(source: Source, name: str, option: str) -> str:
    columns: list[str] = source.frame.columns.tolist()
    if name in columns:
        return name
    spellings = [folded(name), *([f"judge_{folded(name)}"] if option == "--judge-column" else [])]
    for spelling in spellings:
        matches = [column for column in columns if folded(column) == spelling]
        if len(matches) == 1:
            return matches[0]
    raise source.lacks(name, f"Give one of them to {option}.")


def explain_missing_labels(
    source: Source, judges: Collection[str], labeled: Sequence[Source], asked: Collection[str]
) -> None:
    """Let a table pass without labels, unless they seem to be there under another name.

    `labeled` are the tables beside it that have labels. The columns that they have too are no labels, nor
    are those that an analysis `asked` for, such as the cost that a gate checks.
    """
    shared = {folded(name) for other in labeled for name in other.header}
    measured = {folded(name) for name in asked if name not in (*KNOWN, *ATTACHED, "answer", "reference")}
    shared |= measured.intersection(map(folded, source.header))
    remedy = "Name the column of labels with --label-column, or add an empty one named label."
    if "model" not in source.frame.columns:
        remedy += " If each model has columns of its own, make a row for each item and model."
    if judges and not labeled:
        remedy += f" To measure a judge's opinion instead, without labels, pass --label-column {min(judges)}."
    if not judges and not labeled and not shared:
        raise source.lacks("label", f"{remedy} Name a judge's scores with --judge-column.")
    candidates = False
    for name in source.frame.columns:
        is_ours = name in KNOWN or name in ATTACHED or is_judge_name(name) or name.startswith("unused_")
        if is_ours or folded(name) in shared:
            continue
        values, unreadable = parse_numbers(source.frame[name].head(_SEARCHED_ROWS))
        if np.isfinite(values).sum() > unreadable.sum():
            candidates = True
            if _LABEL_NAME.search(folded(name)):
                raise source.lacks("label", remedy)
    if candidates:
        notes.warning(source.lacks("label", f"No row counts as labeled. {remedy}"))
    elif labeled:
        notes.info(f"{source.name} has no column of labels, so none of its rows counts as labeled.")


def note_wordy_judges(source: Source, judges: Collection[str]) -> None:
    """Say so when what looks like a judge's verdicts, such as safe/unsafe, is taken for text."""
    for name in source.frame.columns.tolist():
        wordy = is_judge_name(name) and name not in judges and not _PROSE_NAME.search(folded(name))
        if wordy and len(words := as_text(source.frame[name]).dropna().unique()) <= _FEW_WORDS:
            notes.warning(
                f"{source.name}: column {name!r} holds words such as {shown(words[0])}, and is not used as a "
                "score. Write numbers or true/false to use it."
            )


def note_lookalikes(source: Source) -> None:
    roles = {"judge" if is_judge_name(name) else name for name in source.frame.columns}
    for role, lookalikes in _LOOKALIKES.items():
        name = next((name for name in source.header if re.fullmatch(lookalikes, folded(name))), None)
        if name and role not in roles:
            notes.warning(
                f"{source.name} has no column {role!r}. If {name!r} is that, pass --{role}-column {name}."
            )
