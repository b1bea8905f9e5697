import numpy as np
import pandas as pd
import pytest

import llmeval
from llmeval import InputError

PAIR = ("old", "new")


def full_table(n=2000, accuracy=(0.5, 0.7), samples=1, seed=0):
    """Every row labeled, with a judge that is right 95% of the time."""
    rng = np.random.default_rng(seed)
    table = pd.MultiIndex.from_product([range(n), PAIR, range(samples)], names=["item", "model", "sample"])
    table = table.to_frame(index=False)
    chance = np.broadcast_to(accuracy, (n, 2)).repeat(samples)
    table["label"] = 1.0 * (rng.random(len(table)) < chance)
    return table.assign(judge=abs(table["label"] - (rng.random(len(table)) < 0.05)))


def keeping(table, kept):
    return table.assign(label=table["label"].where(kept))


def luck(table, by="item", seed=1):
    """A uniform number for each value of `by`, or for each row."""
    codes = table[by].to_numpy() if by else np.arange(len(table))
    return np.random.default_rng(seed).random(codes.max() + 1)[codes]


def partly(table, rate=0.2, by="item", seed=1):
    return keeping(table, luck(table, by, seed) < rate)


def compare(table, **options):
    return llmeval.compare(table, *PAIR, sequential=True, **options)


def width(result):
    return result.high - result.low


def figures(result):
    return result.estimate, result.low, result.high, result.e_value


def by_chance(table, chance, by="item", seed=1):
    return keeping(table, luck(table, by, seed) < chance).assign(label_prob=chance)


def favouring_wins(table, seed):
    ahead = (
        table["judge"].mul(np.where(table["model"] == "new", 1, -1)).groupby(table["item"]).transform("sum")
    )
    return by_chance(table, np.select([ahead > 0, ahead < 0], [1, 0.1], 0.3), seed=seed)


def uneven_clusters(seed):
    cluster = np.append(np.arange(400), 400 + np.arange(400) // 8)
    accuracy = np.where(cluster[:, None] < 400, [0.2, 0.9], [0.6, 0.3])
    return full_table(800, accuracy, seed=seed).assign(cluster=cluster.repeat(2))


def ramp(seed, gap=0.2, n=2000):
    time = np.linspace(0, 1, n)
    table = full_table(n, 0.1 + 0.7 * time[:, None] + [0, gap], seed=seed)
    return table.iloc[2 * np.arange(n) + (np.random.default_rng([seed, 1]).random(n) < 0.1 + 0.8 * time)]


def task_quota(seed):
    task = np.append(np.arange(400) // 10, 80 + np.arange(1600) // 40)
    table = full_table(2000, np.where(task[:, None] < 80, [0.8, 0.2], [0.3, 0.7]), seed=seed)
    rank = pd.Series(np.random.default_rng([seed, 1]).random(2000)).groupby(task).rank().to_numpy()
    # With the same names and counts, every table would get the same deal.
    name = np.random.default_rng([seed, 2]).permutation(120)[task]
    return keeping(table.assign(task=name.repeat(2)), rank.repeat(2) <= 8).drop(columns="judge")


def gap_in_judge(table):
    return np.diff(table["judge"])[::2].repeat(2)


# In each, the true gap is 0.2.
DESIGNS = {
    "by item": lambda table, seed: partly(table, seed=seed),
    "most items": lambda table, seed: partly(table, 0.7, seed=seed),
    "by row": lambda table, seed: partly(table, by=None, seed=seed),
    "baseline throughout": lambda table, seed: keeping(
        table, (luck(table, seed=seed) < 0.2) | (table.model == "old")
    ),
    "label_prob": favouring_wins,
    "label_prob by row": lambda table, seed: by_chance(table, 0.1 + 0.5 * table["judge"], None, seed),
    "samples": lambda _, seed: partly(full_table(300, samples=4, seed=seed + 99), by=None, seed=seed),
    "whole clusters": lambda _, seed: partly(uneven_clusters(seed + 99), 0.5, "cluster", seed),
    "items of clusters": lambda _, seed: partly(uneven_clusters(seed + 99), 0.3, seed=seed),
    "rows of clusters": lambda _, seed: partly(uneven_clusters(seed + 99), 0.2, None, seed),
    "ramp": lambda _, seed: partly(ramp(seed + 99), 0.4, seed=seed),
    "ramp over many tasks": lambda _, seed: ramp(seed + 99).eval("task = item % 100"),
    "quota by task": lambda _, seed: task_quota(seed + 99),
    "stratified on the judge": lambda table, seed: keeping(
        table, luck(table, seed=seed) < 0.15 + 0.3 * (gap_in_judge(table) > 0)
    ),
    "one model's low scores favoured": lambda table, seed: keeping(
        table, luck(table, None, seed) < 0.2 + 0.3 * (table["judge"] == 0) * (table["model"] == "old")
    ),
    "ramp by day": lambda _, seed: ramp(seed + 99).eval("day = item // 100").sort_values(["day", "model"]),
}


@pytest.mark.parametrize("design", DESIGNS)
def test_every_design_is_unbiased_and_covered(design):
    results = [compare(DESIGNS[design](full_table(800, seed=seed + 99), seed)) for seed in range(9)]
    estimates = np.array([result.estimate for result in results])
    assert abs(estimates.mean() - 0.2) < 3 * estimates.std(ddof=1) / 3 < 0.08
    assert all(result.low < 0.2 < result.high for result in results)
    assert np.mean([width(result) for result in results]) < 0.5


def test_a_judge_that_favours_the_candidate_wins_it_nothing():
    crossings = 0
    for seed in range(30):
        table = partly(full_table(600, (0.5, 0.5), seed=seed + 99), seed=seed)
        table.loc[table["model"] == "new", "judge"] += 1
        crossings += compare(table, alternative="greater").first_crossing is not None
    assert crossings <= 3


def test_the_fields_agree_with_each_other():
    table = partly(full_table())
    result = compare(table)
    assert (result.verdict, result.paired, result.judges) == ("better", True, ("judge",))
    assert (result.n_labeled, result.n_labeled + result.n_unlabeled) == (table["label"].count() / 2, 2000)
    assert result.p_value == pytest.approx(1 / result.e_value)
    assert result.path.iloc[-1].tolist()[:4] == [result.n_labeled, result.estimate, result.low, result.high]
    assert result.path.query("low > 0")["labels"].iloc[0] == result.first_crossing


def test_with_every_item_labeled_the_judge_is_idle():
    table = full_table(300)
    means = table.groupby("model")["label"].mean()
    assert compare(table).estimate == pytest.approx(means["new"] - means["old"])
    assert figures(compare(table)) == pytest.approx(figures(compare(table.drop(columns="judge"))))


def test_a_good_judge_on_any_scale_helps_and_a_useless_one_is_harmless():
    table = partly(full_table(4000), 0.1)
    alone = width(compare(table.drop(columns="judge")))
    assert width(compare(table.assign(judge=50 - 1e3 * table["judge"]))) < 0.7 * alone
    assert width(compare(table.assign(judge=table["judge"].where(table["model"] == "new")))) < 0.9 * alone
    assert width(compare(table.assign(judge=luck(table, None, 5)))) < 1.03 * alone


@pytest.mark.parametrize("by", ["item", None])
def test_row_order_changes_nothing(by):
    table = partly(full_table(300, samples=2), by=by).eval("cluster = item // 2")
    assert compare(table) == compare(table.sample(frac=1, random_state=0))


def test_units_sides_and_margin():
    table = partly(full_table())
    plain, rated = compare(table), compare(table.assign(label=1 + 4 * table["label"]), bounds=(1, 5))
    assert (rated.low, rated.high) == pytest.approx((4 * plain.low, 4 * plain.high))
    assert compare(table, higher_is_better=False).verdict == "worse"
    assert compare(table, higher_is_better=False, margin=0.5).verdict == "not worse"
    greater, less = compare(table, alternative="greater"), compare(table, alternative="less")
    assert greater.low > plain.low and greater.high == 1
    assert (less.verdict, less.low, less.p_value) == ("inconclusive", -1, 1)
    at_the_edge = compare(table, higher_is_better=False, margin=plain.high)
    assert at_the_edge.p_value == pytest.approx(0.05)


def test_copies_of_a_response_add_no_evidence():
    table = partly(full_table(300))
    copies = pd.concat([table.assign(sample=number) for number in range(4)])
    assert figures(compare(copies)) == pytest.approx(figures(compare(table)))


def test_unshared_items_and_unmatched_labels_are_reported():
    table = favouring_wins(full_table(500), 1).iloc[:-1]
    table.loc[table["label"].first_valid_index(), "label"] = np.nan
    notes = " ".join(compare(table).notes)
    assert "1 of old" in notes and "Not counted: 1 label," in notes


def test_separate_samples_are_compared_on_the_same_mix_of_tasks():
    task = np.arange(2000) % 2
    table = full_table(2000, np.where(task, 0.9, 0.2)[:, None]).assign(task=task.repeat(2))
    served = table.iloc[2 * np.arange(2000) + (np.random.default_rng(1).random(2000) < 0.1 + 0.8 * task)]
    result = compare(served.sort_values("model").drop(columns="item"))
    assert not result.paired and result.low < 0 < result.high


def test_a_log_sorted_by_label_keeps_its_gap():
    served = full_table().iloc[2 * np.arange(2000) + np.arange(2000) % 2]
    assert compare(served.sort_values("label", kind="stable")).estimate == pytest.approx(0.2, abs=0.05)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda t: keeping(t, (luck(t) < 0.3) & (gap_in_judge(t) > 0)), "No row with"),
        (lambda t: keeping(t, t["item"] < 300).assign(task=t["item"] // 1000), "No row with task"),
        (lambda t: favouring_wins(t, 1).dropna(), "Keep every unlabeled row"),
        (
            lambda t: favouring_wins(t, 1).pipe(lambda t: t.assign(label_prob=t.label_prob + 0 * t.label)),
            "empty",
        ),
        (lambda t: partly(t).assign(label_prob=0.1 + 0.2 * (t["item"] % 2)), "do not follow"),
        (lambda t: t.assign(label=5 * t["label"]), "--bounds"),
        (lambda t: keeping(t, t["model"] == "old"), "new has no labels"),
    ],
)
def test_what_cannot_be_done_validly_is_refused(spoil, message):
    with pytest.raises(InputError, match=message):
        compare(spoil(full_table()))


def test_uneven_labels_are_weighted_and_named_as_in_one_look():
    table = full_table(4000, (0.5, 0.5))
    table = keeping(table, luck(table) < 0.08 + 0.1 * abs(gap_in_judge(table)))
    assert compare(table).notes == llmeval.compare(table, *PAIR).notes
    assert "unevenly over the disagreement between scores" in compare(table).notes[0]


def test_a_weight_column_sets_the_mean_that_is_tested():
    table = full_table(600).eval("weight = 1 + item % 3")
    old, new = (
        np.average(rows["label"], weights=rows["weight"]) for _, rows in table.groupby("model", sort=False)
    )
    assert compare(table).estimate == pytest.approx(new - old)


def test_battles_labeled_mostly_in_one_order_show_no_winner():
    first = full_table(2000, (0.7, 0.7)).drop(columns="judge").iloc[2 * np.arange(2000) + np.arange(2000) % 2]
    battles = first.assign(opponent=np.where(first["model"] == "old", "new", "old"))
    result = compare(partly(battles, np.where(battles["model"] == "new", 0.5, 0.1)))
    assert abs(result.estimate) < 0.15 and "side of the battle" in result.notes[0]


def test_labels_chosen_by_score_among_an_items_samples_are_refused():
    table = full_table(200, samples=6)
    with pytest.raises(InputError, match="Within an item"):
        compare(keeping(table, luck(table, None) < 0.4 - 0.3 * table["judge"]))


@pytest.mark.parametrize("n", [1, 2, 5])
def test_a_tiny_table_is_inconclusive(n):
    table = full_table(n)
    for rows in (table, keeping(table, table["item"] == 0), table.drop(columns=["item", "sample"])):
        assert compare(rows).verdict == "inconclusive"


@pytest.mark.filterwarnings("error")
def test_any_ragged_table_gets_an_ordered_interval_or_a_clear_refusal():
    answered = 0
    for seed in range(60):
        rng = np.random.default_rng(seed)
        table = full_table(rng.choice([3, 12, 60]), samples=rng.choice([1, 3]), seed=seed)
        table = table.assign(cluster=table["item"] // 4, task=table["item"] % 2, judge_b=np.nan)
        table = by_chance(
            table, 0.3 + 0.7 * (table["item"] % 8 < 4), rng.choice(["item", "cluster", None]), seed
        )
        table.loc[rng.random(len(table)) < 0.2, "judge"] = np.nan
        dropped = [name for name in ("cluster", "task", "judge", "label_prob") if rng.random() < 0.6]
        if rng.random() < 0.3:
            table["item"] = table["model"] + table["item"].astype(str)
        try:
            result = compare(table.drop(columns=dropped).sample(frac=rng.choice([0.7, 1]), random_state=seed))
        except InputError:
            continue
        answered += 1
        assert -1 <= result.low <= result.estimate <= result.high <= 1
    assert answered > 30
