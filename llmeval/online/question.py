"""What an experiment's labeling page asks. It is kept beside the settings, and fixed by the first rating."""

import json
import logging
from pathlib import Path

from llmeval.errors import InputError
from llmeval.labels.criteria import ProjectCriteria
from llmeval.online.ledger import Ledger
from llmeval.online.tables import last_id
from llmeval.project import find_project

notes = logging.getLogger("llmeval")


def settle_question(ledger: Ledger, path: Path, ask: str | None) -> str:
    """The question from now on: `ask`, or else the last one. An empty one is the page's own."""
    with ledger.store.writing() as db:
        (before,) = db.execute("SELECT json_extract(json, '$.ask') FROM settings").fetchone()
        now: str = (before or "") if ask is None else ask
        if now == before:
            return now
        if last_id(db, "labels") and before is not None:
            _require_same_meaning(ledger, path, before, now)
        elif last_id(db, "labels") and now:
            # Sheets show no question, and earlier releases needed --ask at each start and kept none.
            notes.warning(f"{path} has labels but no question yet. They now count as answers to {now!r}.")
        db.execute("UPDATE settings SET json = json_set(json, '$.ask', ?)", [now])
    return now


def _require_same_meaning(ledger: Ledger, path: Path, before: str, now: str) -> None:
    project, name = find_project([path]), ledger.settings.columns.get("label", "label")
    if ProjectCriteria(project).rewords(name, before, now):
        return
    same = f"ask = {json.dumps(now, ensure_ascii=False)}"
    if before:
        same += f" and same_as = [{json.dumps(before, ensure_ascii=False)}]"
    asked = repr(before) if before else "the page's own question"
    raise InputError(
        f"The labels of {path} answer {asked}, so they cannot answer {now!r}. To ask something else, start "
        f"another experiment. If both mean the same, write {same} under [criterion.{name}] in "
        f"{project.settings_file}."
    )
