import math

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom, binomtest, norm

import llmeval

Z, Z_POWER = norm.ppf(0.975), norm.ppf(0.975) + norm.ppf(0.8)


def scored(size, n_labeled, seed=0, model="m", mean=0.0, correlation=0.8):
    """Labels with a standard deviation of 1."""
    judge, noise = np.random.default_rng(seed).normal(size=(2, size))
    label = mean + correlation * judge + math.sqrt(1 - correlation**2) * noise
    label[n_labeled:] = np.nan
    return pd.DataFrame({"item": range(size), "model": model, "judge": judge, "label": label})


def test_assumed_figures_give_the_textbook_sizes():
    assert llmeval.plan(width=0.05, sd=1).labels == pytest.approx((2 * Z / 0.05) ** 2, rel=0.002)
    assert llmeval.plan(gap=0.01, sd=1).labels == math.ceil((Z_POWER / 0.01) ** 2)
    one_sided = llmeval.plan(gap=0.01, sd=1, alternative="greater", power=0.9)
    assert one_sided.labels == math.ceil(((norm.ppf(0.95) + norm.ppf(0.9)) / 0.01) ** 2)
    assert llmeval.plan(gap=0.02, disagreement=0.2).labels == pytest.approx(
        0.2 * (Z_POWER / 0.02) ** 2, rel=0.01
    )
    assert llmeval.plan(gap=0.02, accuracy=0.49).labels == pytest.approx(
        0.5 * (Z_POWER / 0.02) ** 2, rel=0.01
    )


@pytest.mark.parametrize(("accuracy", "width"), [(0.5, 0.2), (0.97, 0.08), (0.8, 0.1)])
def test_the_expected_wilson_interval_has_the_planned_width(accuracy, width):
    n = llmeval.plan(width=width, accuracy=accuracy).labels
    widths = [np.ptp(binomtest(k, n).proportion_ci(method="wilson")) for k in range(n + 1)]
    assert binom.pmf(range(n + 1), n, accuracy) @ widths == pytest.approx(width, rel=0.06)


def test_few_unlabeled_rows_limit_what_the_judge_saves():
    def need(**options):
        return llmeval.plan(width=0.02, sd=1, correlation=0.6, **options)

    target = (0.01 / Z) ** 2
    assert need().labels == pytest.approx(0.64 / target, abs=5)
    assert need(available=50_000).labels == pytest.approx(0.64 / (target - 0.36 / 50_000), abs=5)
    finite = need(available=200_000, population="finite")
    assert finite.labels == pytest.approx(1 / (target / 0.64 + 1 / 200_000), abs=5)
    short = need(available=1000)
    assert short.labels is None and short.labels_alone == math.ceil(1 / target) and "too few" in str(short)


@pytest.mark.parametrize("judge_price", [0.001, 0.05, 0.5])
def test_no_mix_is_cheaper_than_the_cheapest(judge_price):
    found = llmeval.plan(width=0.01, sd=1, correlation=0.8, label_price=1, judge_price=judge_price)
    target = (0.005 / Z) ** 2
    rows = np.geomspace(1, 200, 5000) / target
    least = min((0.36 / (target - 0.64 / rows) + judge_price * rows).min(), 1 / target)
    assert found.cheapest.cost == pytest.approx(least, rel=1e-3)
    assert (found.cheapest.judged == 0) == (judge_price == 0.5) == ("use no judge" in str(found))


def test_a_large_pilot_agrees_with_its_true_figures():
    table = scored(20_000, 4000)
    found, truth = (
        llmeval.plan(table, width=0.1),
        llmeval.plan(width=0.1, sd=1, correlation=0.8, available=20_000),
    )
    assert (found.labels, found.labels_alone) == pytest.approx((truth.labels, truth.labels_alone), rel=0.06)
    assert found.labels_low < found.labels < found.labels_high and "that is enough" in str(found)
    assert llmeval.plan(table.sample(frac=1, random_state=0), width=0.1) == found
    whole = llmeval.plan(table.dropna(), width=0.1)
    assert whole.available is None and whole.labels == pytest.approx(found.labels_unlimited, rel=0.02)


def test_a_pilot_with_unequal_chances_plans_for_random_labels():
    table = scored(20_000, 20_000)
    table["label"] = table["judge"] + (table["label"] - 0.8 * table["judge"]) * np.where(
        table["judge"] > 0, 2, 1
    )
    chance = np.where(table["judge"] > 0, 0.4, 0.1)
    drawn = np.random.default_rng(1).random(len(table)) < chance
    uneven = llmeval.plan(table.assign(label=table["label"].where(drawn), label_prob=chance), width=0.1)
    assert uneven.labels == pytest.approx(llmeval.plan(table, width=0.1, available=20_000).labels, rel=0.07)


def test_repeated_samples_that_agree_count_as_one_item():
    once = scored(500, 500)
    table = pd.concat(once.assign(sample=sample) for sample in range(4))
    all_labeled = 2 * Z * once["label"].std() / math.sqrt(500)
    assert llmeval.plan(table, width=0.97 * all_labeled, available=2000).labels is None
    reached = llmeval.plan(table, width=1.03 * all_labeled, available=2000)
    assert reached.labels < 2000 and "scattered" in str(reached)


def test_the_planned_labels_detect_the_gap_as_often_as_asked():
    def pair(n, seed):
        return pd.concat([scored(600, n, 2 * seed, "old"), scored(600, n, 2 * seed + 1, "new", mean=0.25)])

    n = int(np.median([llmeval.plan(pair(300, seed), gap=0.25).labels for seed in range(9)]))
    power = np.mean([llmeval.compare(pair(n, seed)).verdict == "better" for seed in range(150)])
    assert power == pytest.approx(0.8, abs=3 * math.sqrt(0.16 / 150))


def test_pairs_labeled_apart_and_unshared_items():
    old, new = scored(4000, 2000, 0, "old"), scored(4000, 2000, 1, "new")
    together = llmeval.plan(pd.concat([old, new]), gap=0.2)
    for items in (new["item"][::-1].to_numpy(), new["item"] + 4000):
        apart = llmeval.plan(pd.concat([old, new.assign(item=items)]), gap=0.2)
        assert apart.unit == "pair" and apart.labels == pytest.approx(together.labels, rel=0.1)


def test_a_battle_counts_for_both_sides():
    table = pd.DataFrame({"item": range(400), "model": "a", "opponent": "b", "label": [0, 1] * 200})
    found = llmeval.plan(table, gap=0.1, baseline="a", candidate="b")
    assert found.unit == "battle" and found.labels == pytest.approx((Z_POWER / 0.1) ** 2, rel=0.02)


def test_a_width_is_for_the_hardest_model_and_a_useless_judge_saves_nothing():
    table = pd.concat([scored(3000, 500, 0, "easy"), scored(3000, 500, 1, "hard", correlation=0)])
    found = llmeval.plan(table, width=0.2)
    assert found.models == ("hard",) and found.labels == pytest.approx(found.labels_alone, rel=0.02)
    assert llmeval.plan(table, width=0.2, model="easy").labels < 0.5 * found.labels


def test_a_pilot_without_a_miss_promises_no_miracle():
    found = llmeval.plan(pd.DataFrame({"label": [1.0] * 50}), width=0.02)
    assert found.labels > Z**2 / 0.02 and found.labels_high > 2 * found.labels


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sd": 1}, "one goal"),
        ({"width": 0.1}, "Give a pilot table"),
        ({"width": math.nan, "sd": 1}, "above 0"),
        ({"width": 1e-9, "sd": 1}, "would take over"),
        ({"width": 5, "accuracy": 0.8}, "label units"),
        ({"width": 0.1, "accuracy": 80}, "between 0 and 1"),
        ({"gap": 0.2, "disagreement": 0.1}, "cannot be 0.2 apart"),
        ({"gap": 0.2, "sd": 1, "power": 80}, "power must"),
        ({"gap": 0.2, "sd": 1, "correlation": 1}, "correlation must"),
        ({"gap": 0.2, "sd": 1, "label_price": 1}, "both prices"),
        ({"gap": 0.2, "sd": 1, "population": "finite"}, "has a size"),
        ({"table": scored(50, 5), "width": 0.1}, "m: 5 labels, and a plan needs 10"),
        ({"table": scored(50, 20), "width": 0.1, "sd": 1}, "not both"),
        ({"table": scored(50, 20), "gap": 0.1}, "needs two models"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(llmeval.InputError, match=message):
        llmeval.plan(**options)
