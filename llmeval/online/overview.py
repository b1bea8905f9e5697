"""Put a candidate's assessment, next step and state of labeling together as a `Status`."""

import math
from typing import Any

import numpy as np

from llmeval.online.assessment import Assessment
from llmeval.online.notes import notes_on
from llmeval.online.readings import each_side_at_its_worst, labeled_items
from llmeval.online.snapshot import Snapshot
from llmeval.online.status import MissingLabel, NextStep, RecordedVerdict, Status
from llmeval.online.tables import last_id
from llmeval.online.traffic import judge_names
from llmeval.rows import Hypothesis

_FEWEST_STEPS_TO_FORECAST = 20  # With fewer, the gap seen so far is mostly noise.


def _holding_back(found: Assessment) -> list[MissingLabel]:
    """The labels to chase.

    These are the missing ones that would bring a verdict by coming as predicted; or, failing that, those that
    later labels have overtaken, since each weakens the evidence from all that follow it.
    """
    steps, reading, stop = found.steps, found.in_order, None
    if found.complete.all():
        return []
    if not found.now.draws_users:
        (lowest, _), (highest, _) = reading.bets("lowest"), reading.bets("highest")
        bets = each_side_at_its_worst(lowest, highest)
        hoped = bets._replace(gain=np.where(found.complete, bets.gain, steps.frozen["gain"][:, 1].T))
        stop = reading.evidence_of(hoped).wealth.first_crossing
    chased = steps[: stop or np.flatnonzero(~np.isnan(steps.labels).all(axis=1)).max(initial=-1) + 1]
    query = "SELECT task, item, model FROM rows WHERE id = ?"
    ids = (found.now.db.execute(query, [row]).fetchone() for row in chased.rows[chased.waiting].tolist())
    return [MissingLabel(task or None, item, found.settings.arms[model]) for task, item, model in ids]


def _labels_needed(found: Assessment) -> int | None:
    evidence = found.in_hand.cautious_evidence()
    if evidence.n_steps < _FEWEST_STEPS_TO_FORECAST:
        return None
    steps = evidence.steps_needed()
    items_a_step = labeled_items(found.in_hand.steps, found.settings.paired).sum() / evidence.n_steps
    items = max(steps, (~found.complete).sum() if steps == 1 else 0) * items_a_step
    return int(float(f"{items:.2g}")) if math.isfinite(items) else None


def _corrections(now: Snapshot, arm: int) -> tuple[int, int]:
    """How many labels a correction has changed, in favour of the baseline and of the candidate."""
    query = (
        "SELECT model > 0, label > uncorrected FROM requests WHERE label != uncorrected AND model IN (0, ?)"
    )
    favoured = [
        bool(is_candidate) == (bool(rose) == now.settings.higher_is_better)
        for is_candidate, rose in now.db.execute(query, [arm])
    ]
    return favoured.count(False), favoured.count(True)


def _next_step(found: Assessment) -> NextStep:
    now = found.now
    if found.beaten:
        return "roll back"
    if found.effect.outcome == "pass":
        all_hold = all(guardrail.verdict == "pass" for guardrail in found.guardrails)
        return "ship" if all_hold else "wait for traffic"
    if found.withheld or found.unseen_difference:
        return "wait for traffic"
    if not found.complete.all():
        return "label more"
    if found.arm not in now.in_play or not now.steps_left:
        return "roll back"
    return "label more" if now.blocks_ready else "wait for traffic"


def status_of(now: Snapshot, arm: int, with_path: bool = True) -> Status:
    """One candidate's status. Without users or guardrails, only blocks that were drawn from are read."""
    settings, db, found = now.settings, now.db, Assessment(now, arm, with_path)
    effect, next_step, waiting = found.effect, _next_step(found), found.steps.waiting
    n_labeled = int(labeled_items(found.steps, settings.paired).sum())
    asking = effect.outcome == "undecided" and next_step != "roll back"
    asking = asking and not found.withheld and not found.unseen_difference
    for_baseline, for_candidate = _corrections(now, arm)
    history = db.execute("SELECT time, verdict, n_labeled FROM verdicts WHERE model = ? ORDER BY id", [arm])
    hypothesis: dict[str, Any] = Hypothesis.fields_of(settings) | {"candidate": settings.arms[arm]}
    return Status(
        **hypothesis,
        estimate=effect.estimate,
        low=effect.low,
        high=effect.high,
        p_value=effect.p_value,
        e_value=effect.e_value,
        first_crossing=effect.first_crossing,
        verdict=effect.verdict,
        method=effect.method,
        paired=settings.paired,
        n_labeled=n_labeled,
        n_unlabeled=(now.n_items if settings.paired else now.n_rows(0, arm)) - n_labeled,
        judges=tuple(sorted(judge_names(db))),
        notes=(*effect.notes, *notes_on(found)),
        path=effect.path,
        unit=effect.account.unit,
        n_missing=sum(finding.rows for finding in found.missing),
        account=effect.account,
        next_step=next_step,
        guardrails=found.guardrails,
        sample_ratio_mismatch=found.withheld,
        far_behind=found.far_behind,
        unseen_difference=found.unseen_difference is not None,
        written_off=(1 if settings.paired else 2) * (last_id(db, "steps") - len(now.steps)),
        pending=int(waiting.any(axis=1).sum() if settings.paired else waiting.sum()),
        holding_back=tuple(_holding_back(found) if asking else ()),
        labels_needed=_labels_needed(found) if asking else None,
        history=tuple(RecordedVerdict(*record) for record in history),
        blocks_ready=now.blocks_ready,
        unrequested_labels=db.execute("SELECT count(*) FROM labels WHERE kind = 'unrequested'").fetchone()[0],
        corrections_for_baseline=for_baseline,
        corrections_for_candidate=for_candidate,
    )
