"""A label belongs to a view, and reusing it never sets one rater against another."""

import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

from llmeval import ABTest, InputError
from llmeval.web.experiment_work import RequestDesk, RequestWork

# Each rater gives every response the same label, so any difference between the models is theirs.
HABIT = {"ann": 0.75, "bob": 0.25, "cy": 0.5}


def repeating(n=1000, n_prompts=20, start=0, novel=0.0, paired=True):
    """Each model has one response to each prompt, but for the `novel` share of the candidate's."""
    rng = np.random.default_rng(start)
    item, model = np.arange(start, start + n).repeat(2), np.tile(["old", "new"], n)
    prompt = rng.integers(n_prompts, size=n).repeat(2)
    wording = np.where((model == "new") & (rng.random(2 * n) < novel), item, -1)
    rows = pd.DataFrame({"item": item.astype(str), "model": model, "prompt": [f"Q{k}" for k in prompt]})
    rows["response"] = [f"{name} {number}" for name, number in zip(model, wording, strict=True)]
    return rows if paired else rows.iloc[2 * np.arange(n) + rng.integers(2, size=n)]


def started(rows, **options):
    ab = ABTest("old", "new", items_per_label=1, **options)
    ab.add(rows)
    return ab


def labels_by_view(ab):
    return ab.table(every_row=True).dropna(subset="label").groupby(["prompt", "response"])["label"]


@pytest.mark.parametrize("sizes", [[1000], [10] * 20 + [800]], ids=["at once", "in rounds"])
def test_traffic_that_repeats_40_views_costs_40_ratings(sizes):
    ab, n_ratings = started(repeating()), 0
    for size in sizes:
        todo = ab.request(size)
        n_ratings += len(todo)
        ab.label(todo.assign(label=todo["model"] == "new"))
    status = ab.status()
    assert (n_ratings, len(ab.ratings()), status.n_labeled, status.pending) == (40, 40, 1000, 0)
    assert status.verdict == status.history[-1].verdict == "better" and ab.replay().status() == status


def test_a_view_that_waits_is_offered_once():
    ab = started(repeating())
    first, second = ab.request(500), ab.request(500)
    assert (len(first), len(second), len(ab.pending()), len(ab.queue("ann"))) == (40, 0, 40, 40)
    ab.label(first.assign(label=1))
    assert ab.status().pending == 0


def test_rows_without_texts_are_views_of_their_own():
    assert len(started(repeating(50).drop(columns="response")).request(50)) == 100


def test_corrections_and_undo_reach_every_row_of_the_view():
    ab = started(repeating(200))
    ab.request(200)
    for request in ab.queue("ann"):
        ab.rate(request.id, 1, "ann")
    view, n_rows = tuple(request.texts.values()), labels_by_view(ab).count()
    ab.rate(request.id, 0, "ann", "On second thought.")
    assert labels_by_view(ab).sum().to_dict() == n_rows.to_dict() | {view: 0} and n_rows[view] > 1
    assert ab.table()["label_comment"].count() == n_rows[view]
    ab.undo("ann")
    assert labels_by_view(ab).min().eq(1).all() and "label_comment" not in ab.table()
    assert ab.undo("ann") == request and ab.status().pending == n_rows[view]
    assert ab.queue("ann") == [request] and ab.replay().status() == ab.status()


@pytest.mark.parametrize("by_column", [False, True])
def test_an_adjudication_is_final(by_column, caplog):
    ab = started(repeating(100))
    todo = ab.request(50)
    ab.label([todo.assign(label=1, rater="ann"), todo.assign(label=0, rater="bob")])
    ab.request(25)
    assert set(labels_by_view(ab).mean()) == {0.5}
    if by_column:
        ab.label(todo.assign(label=1, adjudicated="yes", comment="Fine."), rater="cy")
    else:
        ab.label(todo.assign(label=1), rater="cy", correct=True)
    ab.label(todo.assign(label=0), rater="dee")
    ab.request(25)
    assert set(labels_by_view(ab).min()) == {1} and "is final" in caplog.text
    final = ab.ratings().query("final")
    assert (len(final), set(final["rater"]), set(final["comment"])) == (
        len(todo),
        {"cy"},
        {"Fine." * by_column},
    )


def test_one_rater_cannot_give_one_view_two_labels_at_once():
    rows = repeating(50, n_prompts=1)
    ab = started(rows)
    ab.request(50)
    with pytest.raises(InputError, match="conflict"):
        ab.label(rows.assign(label=np.arange(100) < 50))
    assert ab.ratings().empty


def test_sheets_without_a_name_are_one_raters(tmp_path):
    ab, sizes = started(repeating()), []
    for day in range(4):
        todo = ab.request(10)
        todo.assign(label=1, comment=f"Day {day}").to_csv(tmp_path / f"{day}.csv", index=False)
        sizes.append(ab.label(tmp_path / f"{day}.csv"))
    assert sum(sizes) == len(labels_by_view(ab)) and ab.status().pending == 0
    assert ab.table()["label_comment"].str.fullmatch(r"Day \d").all()


@pytest.mark.parametrize("paired", [True, False])
@pytest.mark.parametrize("told", [False, True])
def test_yesterdays_rater_does_not_stand_for_the_baseline(paired, told):
    """The baseline's responses repeat, and most of the candidate's are new."""
    ab = started(repeating(400, novel=0.7, paired=paired), paired=paired)
    ab.label(ab.request(60).assign(label=HABIT["ann"]), rater="ann")
    ab.label(ab.request(140, "bob" if told else None).assign(label=HABIT["bob"]), rater="bob")
    assert bool(ab.status().pending) != told and ab.status().verdict == "inconclusive"
    ab.label(ab.pending().assign(label=HABIT["bob"]), rater="bob")
    labels = ab.table(every_row=True).groupby("model")["label"].value_counts()
    assert labels["old"].to_dict() == labels["new"].to_dict() and labels["old"][HABIT["ann"]] <= 60
    assert ab.status().pending == 0 and ab.replay().status() == ab.status()
    assert not ab.ratings().duplicated(["rater", "prompt", "response"]).any()


@pytest.mark.parametrize("seed", range(8))
def test_whatever_raters_do_a_reused_step_has_the_same_raters_on_both_sides(seed, tmp_path):
    rng, path = np.random.default_rng(seed), tmp_path / "ab.db"
    ab = started(repeating(150, n_prompts=6, novel=0.4, start=seed), path=path)
    for _ in range(40):
        rater, action = str(rng.choice(list(HABIT))), rng.choice(["draw", "rate", "sheet", "skip", "undo"])
        queue = ab.queue(rater, int(rng.integers(1, 6)))
        if action == "draw":
            ab.request(int(rng.integers(1, 15)), rng.choice([rater, None]))
        elif action == "rate":
            for request in queue:
                ab.rate(request.id, HABIT[rater], rater)
        elif action == "sheet":
            ab.label(ab.pending().sample(frac=0.7, random_state=seed).assign(label=HABIT[rater]), rater=rater)
        elif action == "skip" and queue:
            ab.skip(queue[0].id, rater)
        elif action == "undo":
            ab.undo(rater)
        with closing(sqlite3.connect(path)) as db:
            query = """SELECT max(label) - min(label) FROM requests JOIN steps ON steps.id = step
                WHERE NOT fresh GROUP BY step"""
            assert not any(gap for (gap,) in db.execute(query))
    assert ab.replay().table(every_row=True).equals(ab.table(every_row=True))
    for request in ab.queue("dee"):
        ab.rate(request.id, 1, "dee")
    assert ab.status().pending == 0


def test_a_lost_sheet_takes_the_steps_that_were_known_with_it():
    """Keeping them would leave only the candidate's responses that repeat."""
    for lost_sheet in (lambda todo: todo, lambda _: None):
        ab = started(repeating(400, n_prompts=3, novel=0.5))
        ab.label(ab.request(100).assign(label=1))
        assert ab.write_off() == 0
        todo = ab.request(200)
        assert ab.status().n_labeled > 150
        ab.write_off(lost_sheet(todo))
        assert (ab.status().n_labeled, ab.status().pending, ab.status().written_off) == (100, 0, 200)


def test_a_response_that_comes_at_a_second_try_is_known_by_its_view():
    rows = repeating(30, n_prompts=1)
    ab = started(rows.assign(status=["ok"] * 59 + ["failed"], response=rows["response"][:59]))
    ab.label(ab.request(30).assign(label=1))
    ab.add(rows.tail(1))
    assert ab.status().n_labeled == 30 and ab.replay().status() == ab.status()


def test_the_page_asks_each_rater_for_each_view_once(tmp_path):
    ab = started(repeating(300, n_prompts=5), path=tmp_path / "ab.db")
    desk, seen = RequestDesk(RequestWork(ab._ledger)), []
    for rater, most in (("ann", 5), ("bob", 4), ("ann", 99), ("bob", 99)):
        offer = desk.offer(rater)
        while offer.view and (most := most - 1) >= 0:
            seen.append((rater, *offer.texts.values()))
            offer = desk.rate(rater, offer.view, [HABIT[rater]])
        desk.leave(rater)
    status = ab.status()
    assert len(seen) == len(set(seen)) <= 14 and (status.n_labeled, status.pending) == (300, 0)
    # Ann left one step half done, and Bob finished it.
    assert ab.table().groupby("item")["label"].nunique().gt(1).sum() == 1 and ab.replay().status() == status
