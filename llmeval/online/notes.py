"""What a status says beside its verdict and its account's findings."""

from llmeval.checks.sequential.evidence import label_bounds
from llmeval.online.assessment import Assessment
from llmeval.online.tables import last_id
from llmeval.online.users import count_users
from llmeval.text import counted

_ONE_SIDED_BY_CHANCE = 0.05  # A share of blocks with one model only that suggests no fault in the order.
_NOTABLE_DESIGN_EFFECT = 1.1  # A smaller one widens the interval by under 5%.


def notes_on(found: Assessment) -> list[str]:
    return [*_notes_on_lost_rows(found), *_notes_on_scope(found), *found.settings.direction_notes]


def _notes_on_lost_rows(found: Assessment) -> list[str]:
    """Whether rows may be lost without the counts showing it, and which still wait for a partner."""
    now, settings, ratio, notes = found.now, found.settings, found.sample_ratio, []
    if found.effect.verdict != "inconclusive" and not settings.paired and settings.failures != "ignore":
        low, high = label_bounds(settings)
        if ratio is None and found.arm in now.in_play:
            notes.append("No split was declared (--candidate-share), so lost rows would have gone unnoticed.")
        elif ratio and ratio.possible_loss * (high - low) > abs(found.effect.estimate) + settings.margin:
            notes.append(
                f"The counts cannot yet rule out that a model lost {ratio.possible_loss:.1%} of its rows, "
                "which could explain this verdict. Check that every request is logged, or add more traffic."
            )
        elif ratio and now.user_column:
            notes.append(
                "The split is checked by user, so rows lost from users who have others go unnoticed."
            )
    if now.unmatched:
        notes.append(f"Waiting for another model's row of the same item: {counted(now.unmatched, 'row')}.")
        if not now.n_items:
            notes[-1] += " If each request goes to one model only, start a new experiment with --unpaired."
    return notes


def _notes_on_scope(found: Assessment) -> list[str]:
    """Which traffic the result is about."""
    now, settings, notes = found.now, found.settings, []
    if now.user_column and (unnamed := now.columns.n_without_user):
        notes.append(
            f"Without a {now.user_column}, and so each taken for a new user: {counted(unnamed, 'row')}."
        )
    if settings.other_candidates:
        notes.append(f"The error rate covers the {len(settings.candidates)} candidates together.")
    if found.arm not in now.in_play:
        notes.append("This candidate was dropped, and costs no more labels.")
    elif not now.steps_left:
        notes.append(f"All {settings.max_labels:,} planned labels have been requested.")
    if found.design_effect >= _NOTABLE_DESIGN_EFFECT:
        alike = found.unit.name if found.unit.column else now.user_column or "question"
        notes.append(
            f"Rows with the same {alike} resemble each other, so each label is worth "
            f"{1 / found.design_effect:.2f} of an independent one."
        )
    if now.draws_users:
        users, unreached = count_users(now, found.arm, found.steps[found.complete])
        notes.append(
            f"The difference is a mean over {counted(users or unreached, 'user')}, not over requests."
        )
        if users and unreached:
            notes.append(f"Not counted yet: {counted(unreached, 'user')} from whom no labels have come.")
        if not settings.paired and (moved := int((~now.columns.as_first_assigned()).sum())):
            notes.append(
                f"Not counted: {counted(moved, 'row')} from after their user's model or split changed."
            )
        return notes
    if now.user_column:
        notes.append("The difference is a mean over requests, since they are drawn one by one.")
    later = (now.n_blocks - found.blocks_counted) * settings.block_length
    if found.blocks_counted and later and found.arm in now.in_play:
        notes.append(f"Not counted yet: {counted(later, 'item')} from which no labels have come.")
    one_sided = now.n_blocks - now.blocks_ready - last_id(now.db, "steps")
    if one_sided > _ONE_SIDED_BY_CHANCE * (now.n_blocks - now.blocks_ready):
        notes.append(
            f"In {counted(one_sided, 'period')} the models never served side by side, so nothing was drawn. "
            "Add both models' rows together, in the order served."
        )
    return notes
