"""Which draws concern a criterion. A draw belongs to the one that led it, and may serve further ones."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from llmeval.arrays import Bools
from llmeval.labels.draws.carried import IN_TABLE, Carried, Role
from llmeval.labels.draws.own import drawn_by, marked_labels
from llmeval.scores.schema import folded

# A column with this share of its values on the drawn rows was filled in on the same sheets.
_BESIDE = 0.9


def of_criterion(bare: pd.DataFrame, carried: Sequence[Carried], criterion: str) -> list[Carried]:
    """The draws that asked for the criterion in `label`, or on whose rows it was filled in, with its role."""
    criterion, labeled = folded(criterion), bare["label"].notna().to_numpy()
    led = [
        draws for draws in carried if draws.heading.id == IN_TABLE or criterion in draws.heading.criteria[:1]
    ]
    # What the criterion's own draws or the table's cells hold does not show what another draw asked for.
    telling = ~drawn_by(len(bare), [draws for draws in led if draws.heading.id != IN_TABLE])
    telling &= np.isnan(marked_labels(len(bare), carried, criterion))
    columns, found = set(map(folded, bare.columns)), []
    for draws in carried:
        if draws in led:
            found.append(draws)
            continue
        own, is_named = (labeled & telling)[draws.rows], criterion in draws.heading.criteria
        beside = own.any() and not labeled[draws.rows].all() and own[draws.drawn].sum() >= _BESIDE * own.sum()
        if is_named or beside:
            role = _further_role(draws, criterion, labeled[draws.rows], telling[draws.rows])
            # A table that select wrote has the criterion that led it under the name `label`.
            if criterion == "label" and not is_named and columns.isdisjoint(draws.heading.criteria[:1]):
                role = "led" if role == "asked" else role
            found.append(replace(draws, role=role))
    return found


def _further_role(draws: Carried, criterion: str, labeled: Bools, telling: Bools) -> Role:
    """Whether a criterion that did not lead the draws was asked about all that they drew."""
    heading = draws.heading
    if criterion in heading.unasked:
        return "partly"
    if heading.on_page and criterion not in heading.criteria:
        return "asked" if labeled[draws.drawn].sum() >= _BESIDE * draws.drawn.sum() else "partly"
    rounds = np.nan_to_num(draws.numbers("draw_round"))
    # The last round's sheet may still be out.
    closed = (rounds > 0) & (rounds < rounds.max()) & telling
    return "asked" if np.isin(rounds[closed], rounds[closed & labeled]).all() else "partly"


def led_draws(carried: Sequence[Carried]) -> list[Carried]:
    """Those that labeling for the criterion may go on with. Another's would lose its result."""
    return [draws for draws in carried if draws.role == "led"]
