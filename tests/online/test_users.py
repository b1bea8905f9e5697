import numpy as np
import pandas as pd
import pytest

import llmeval
from llmeval import ABTest, InputError
from llmeval.online.row_keys import store_keys
from llmeval.online.users import even_chances
from tests.online.test_experiment import answers, run, started


def by_user(seed, paired, gap=0.0, n=4000, n_users=150):
    """Users differ greatly in activity, and in how well each model serves them."""
    rng = np.random.default_rng(seed)
    activity = rng.lognormal(0, 1.5, n_users)
    user = rng.choice(n_users, n, p=activity / activity.sum())
    accuracy = rng.choice([0.1, 0.6], (n_users, 2)) + np.array([0, gap])
    label = 1.0 * (rng.random((n, 2)) < accuracy[user]).ravel()
    rows = pd.DataFrame({"item": np.arange(n).repeat(2).astype(str), "model": ["old", "new"] * n})
    rows = rows.assign(user_id=user.repeat(2), label=label, judge=abs(label - (rng.random(2 * n) < 0.05)))
    return rows if paired else rows.iloc[2 * np.arange(n) + rng.integers(2, size=n_users)[user]]


@pytest.mark.parametrize("paired", [True, False])
def test_heavy_users_give_equal_models_no_verdict(paired):
    def verdict(rows):
        ab = started(rows, paired=paired)
        ab.label(answers(ab.request(400), rows))
        return ab.status(path=False).verdict != "inconclusive"

    tables = [by_user(seed, paired, n=3000, n_users=20) for seed in range(4)]
    assert sum(map(verdict, tables)) == 0 < sum(verdict(table.drop(columns="user_id")) for table in tables)


@pytest.mark.parametrize("paired", [True, False])
def test_a_gap_over_users_is_found_and_named(paired):
    rows = by_user(0, paired, gap=0.35).rename(columns={"user_id": "cluster"})
    ab = run(rows, paired=paired)
    status, table = ab.status(), ab.table()
    assert (status.verdict, status.unit) == ("better", "cluster") and status.low < 0.35 < status.high
    assert "not over requests" in str(status) and ab.replay().status() == status
    labels = table.groupby(["model", "cluster"])["label"].count()
    assert labels.min() >= 1 and labels.max() < 8
    assert llmeval.compare(table, "old", "new").estimate == pytest.approx(status.estimate, abs=0.05)


def test_withheld_labels_of_users_count_at_their_worst():
    rows = by_user(1, True)
    ab = started(rows)
    ab.label(answers(ab.request(300), rows).query("model == 'old' or label == 1"))
    assert ab.status().verdict == "inconclusive" and ab.status().low < 0 < ab.status().estimate


def test_users_count_with_their_first_model_only():
    rows = by_user(2, False)
    moved = (
        rows.query("model == 'old'")
        .assign(item=lambda frame: "later" + frame["item"])
        .assign(model="new", label=1.0)
    )
    ab = run(pd.concat([rows, moved]), paired=False)
    assert ab.status().verdict == "inconclusive" and f"Not counted: {len(moved):,} rows" in str(ab.status())


def test_the_users_column_comes_with_every_later_delivery():
    rows, ab = by_user(0, True, n=20).drop(columns="label"), ABTest("old", "new")
    ab.add(rows[:10])
    with pytest.raises(InputError, match="'user_id'"):
        ab.add(rows[10:].drop(columns="user_id"))


@pytest.mark.parametrize("first", [{}, {"user_id": None}])
def test_a_first_request_without_a_user_does_not_make_requests_the_unit(first):
    ab = ABTest("old", "new", paired=False)
    ab.add([{"item": "first", "model": "old"} | first])
    ab.add(by_user(0, False, n=400).drop(columns="label"))
    ab.label(ab.request(5).assign(label=1))
    text = str(ab.status())
    assert "not over requests" in text and "new user: 1 row" in text and ab.replay().status() == ab.status()


def test_an_account_is_not_taken_for_a_user_in_a_later_small_delivery():
    ab = ABTest("old", "new", paired=False)
    rows = by_user(0, False, n=1010).drop(columns="label").assign(user_id="service")
    assert (ab.add(rows[:1000]), ab.add(rows[1000:]), ab.status().unit) == (1000, 10, "item")


def as_format_1_left_it(rows, paired):
    """Requests were drawn one by one, and the users lay among the rows' other columns."""
    ab = run(rows.rename(columns={"user_id": "who"}), paired=paired)
    with ab._ledger.store.writing() as db:
        before = ab.status()
        db.execute("UPDATE rows SET unit = json_extract(details, '$.who')")
        db.execute("UPDATE rows SET details = replace(details, 'who', 'user_id')")
        db.execute("UPDATE settings SET unit = 'user_id'")
        store_keys(db, rows_before=0, retries_before=0)
    return before, ab.status()


@pytest.mark.parametrize("paired", [True, False])
def test_requests_drawn_singly_count_for_less_if_users_return(paired):
    found = [as_format_1_left_it(by_user(seed, paired, n=3000, n_users=20), paired) for seed in range(4)]
    before, after = (
        [status.verdict != "inconclusive" for status in side] for side in zip(*found, strict=True)
    )
    assert any(before) and not any(after) and all(status.e_value < 20 for _, status in found)
    rows = by_user(0, paired, gap=0.3, n=1000)
    before, after = as_format_1_left_it(rows.assign(user_id=rows["item"]), paired)
    assert (after.low, after.high) == pytest.approx((before.low, before.high))


def test_users_who_came_after_the_labels_are_named_as_not_counted():
    rows = by_user(0, True)
    ab = run(rows)
    ab.add(rows.drop(columns="label").assign(item="later" + rows["item"], user_id=rows["user_id"] + 1000))
    n = rows["user_id"].nunique()
    assert f"mean over {n} users" in str(ab.status()) and f"Not counted yet: {n} users" in str(ab.status())


def test_a_users_model_is_stable_and_stays_through_a_ramp_up():
    small, large = (ABTest("old", ["b", "c"], paired=False, candidate_share=share) for share in (0.2, 0.6))
    before, after = (pd.Series([ab.assign(user) for user in range(3000)]) for ab in (small, large))
    assert after.value_counts(normalize=True).to_dict() == pytest.approx(
        {"old": 0.4, "b": 0.3, "c": 0.3}, abs=0.03
    )
    assert after[before != "old"].equals(before[before != "old"]) and large.assign("7") == after[7]
    assert [small.assign(user, candidate_share=0.6) for user in range(3000)] == after.tolist()


def test_chances_add_up_to_the_rows_drawn():
    assert even_chances(np.array([0, 1, 1, 2, 2, 2, 2, 2]), 6) == pytest.approx([1, 1, 1, *[0.6] * 5])


def test_early_labels_do_not_stand_for_later_requests_that_differ():
    """The candidate gains on the first quarter of the traffic, which has most labels, and loses overall."""
    ab, rng = ABTest("old", "new", items_per_label=2), np.random.default_rng(0)
    for day, (n, winner, size) in enumerate([(600, "new", 300), (1800, "old", 40)]):
        users = rng.integers(200, size=n).tolist()
        ab.add(
            [
                {"item": f"{day}-{i}", "model": model, "user_id": users[i]}
                for i in range(n)
                for model in ("old", "new")
            ]
        )
        todo = ab.request(size)
        ab.label(todo.assign(label=(todo["model"] == winner) & (rng.random(len(todo)) < 0.5)))
        assert (ab.status().verdict == "better") == (day == 0)
