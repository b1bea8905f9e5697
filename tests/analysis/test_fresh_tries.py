"""A finite population: these items with fresh tries, or with one sample these responses."""

import math
from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest

import llmeval
from llmeval.errors import InputError
from llmeval.rows.population import FRESH_TRIES, THESE_RESPONSES
from llmeval.stats.tries import try_half_width

FINITE = {"population": "finite"}
Z = 1.959963984540054


def table_of(**labels):
    """Rows from each model's array of items by samples, in which NaN marks a sample that was not run."""
    frames = []
    for model, values in labels.items():
        values = np.asarray(values, dtype=float)
        item, sample = np.nonzero(~np.isnan(values))
        columns = {"item": item, "sample": sample, "model": model, "label": values[item, sample]}
        frames.append(pd.DataFrame(columns))
    return pd.concat(frames, ignore_index=True)


def tries(seed, items=40, samples=4):
    chances = np.linspace(-0.5, 1.5, items)[:, None]
    return (np.random.default_rng(seed).random((items, samples)) < chances).astype(float)


def variance_of(values, weights=None):
    weights = np.ones(len(values)) if weights is None else weights
    of_items = np.nanvar(values, axis=1, ddof=1) / (~np.isnan(values)).sum(axis=1)
    return (weights / weights.sum()) ** 2 @ of_items


def first(table, **options):
    return llmeval.estimate(table, **FINITE, **options).iloc[0]


def test_the_variance_is_that_within_items_with_any_weights_and_numbers_of_samples():
    values, weights = tries(0), np.linspace(1, 3, 40)
    values[::3, 2:] = np.nan
    table = table_of(a=values)
    assert first(table)["se"] ** 2 == pytest.approx(variance_of(values))
    weighted = table.assign(weight=weights[table["item"]])
    assert first(weighted)["se"] ** 2 == pytest.approx(variance_of(values, weights))


def test_compare_rank_and_slices_add_both_models_noise():
    old, new = tries(1), tries(2)
    table = table_of(old=old, new=new).assign(half=lambda rows: rows["item"] % 2)
    result = llmeval.compare(table, by="half", **FINITE)
    half_width = try_half_width(Z, variance_of(old) + variance_of(new), 1 / 160)
    assert (result.high - result.low) / 2 == pytest.approx(half_width)
    gap = llmeval.rank(table, **FINITE).differences.iloc[0]
    assert (gap["high"] - gap["low"]) / 2 == pytest.approx(half_width)
    assert (result.slices["high"] - result.slices["low"] > 2 * half_width).all()
    at_its_end = llmeval.compare(table, margin=-result.low, **FINITE)
    assert at_its_end.p_value == pytest.approx(0.05)


def test_samples_that_all_agree_leave_room_for_one_that_does_not():
    row = first(table_of(a=[[1] * 5] * 10 + [[0] * 5] * 10))
    assert (row["low"], row["high"]) == pytest.approx((0.5 - Z**2 / 100, 0.5 + Z**2 / 100))


@pytest.mark.parametrize("samples", [2, 3])
def test_coverage_on_three_items_by_enumeration(samples):
    counts = list(product(range(samples + 1), repeat=3))
    ends = {
        hits: first(table_of(a=np.arange(samples) < np.array(hits)[:, None]))[["low", "high"]].tolist()
        for hits in {tuple(sorted(hits)) for hits in counts}
    }
    low, high = np.array([ends[tuple(sorted(hits))] for hits in counts]).T
    hits = np.array(counts)
    ways = np.vectorize(math.comb)(samples, hits)
    for chances in map(np.array, product(np.linspace(0, 1, 11), repeat=3)):
        odds = (ways * chances**hits * (1 - chances) ** (samples - hits)).prod(axis=1)
        assert odds @ ((low <= chances.mean() + 1e-12) & (chances.mean() - 1e-12 <= high)) >= 0.95


def test_a_model_with_one_sample_counts_the_spread_between_its_items():
    single = tries(3)[:, :1]
    found = llmeval.estimate(table_of(a=single, b=tries(4)), **FINITE).iloc[0]
    assert found["se"] ** 2 == pytest.approx(single.var(ddof=1) / 40)
    assert "only one sample" in found["note"]


def test_copies_of_an_item_in_one_cluster_add_no_precision():
    values = tries(5)
    copies = table_of(a=values.repeat(5, axis=0)).assign(cluster=lambda rows: rows["item"] // 5)
    shuffled = copies.sample(frac=1, random_state=0)
    assert first(shuffled)["se"] ** 2 == pytest.approx(variance_of(values))


def test_pass_rates_have_the_jackknifes_variance_and_one_try_is_the_mean():
    values = tries(6)
    table = table_of(a=values)
    ends = ["estimate", "low", "high"]
    assert first(table, pass_all=1)[ends].tolist() == pytest.approx(first(table)[ends].tolist(), abs=0.002)

    def both_pass(own):
        return np.mean([all(pair) for pair in combinations(own, 2)])

    left_out = np.array([[both_pass(np.delete(own, at)) for at in range(4)] for own in values])
    assert first(table, pass_all=2)["se"] ** 2 == pytest.approx(3 * left_out.var(axis=1).sum() / 40**2)


def test_few_labels_add_the_noise_of_tries_to_that_of_labeling():
    random, values = np.random.default_rng(7), tries(7, 100)
    table = table_of(a=values)
    table["judge"] = table["label"] + random.normal(0, 0.1, 400)
    table["label"] = table["label"].where(table["item"] % 2 == 0)
    row = first(table, method="linear")
    as_responses = table.assign(cluster=table["item"], item=range(400))
    of_labels = first(as_responses, method="linear")["se"] ** 2
    assert row["se"] ** 2 == pytest.approx(of_labels + variance_of(values[::2]) / 2)


def test_unlabeled_equal_responses_get_the_default_interval():
    table = table_of(old=tries(8), new=tries(9))
    table["response"] = table["label"].astype(str)
    table["label"] = table["label"].where(table["item"] % 2 == 0)
    result, default = llmeval.compare(table, **FINITE), llmeval.compare(table)
    assert (result.low, result.high) == (default.low, default.high)
    assert "takes the default interval" in str(result)


def test_every_output_says_what_it_is_about(tmp_path):
    for samples, sentence in ((1, THESE_RESPONSES), (3, FRESH_TRIES)):
        table = table_of(old=tries(1, samples=samples), new=tries(2, samples=samples))
        page = llmeval.write_report(table, tmp_path / "report.md", **FINITE).path.read_text()
        results = [analysis(table, **FINITE) for analysis in (llmeval.compare, llmeval.rank)]
        assert all(sentence in text for text in (page, first(table)["note"], *map(str, results)))
    assert "takes the default interval" in str(llmeval.plan(table, width=0.3, **FINITE))
    with pytest.raises(InputError, match="sequential test takes no --population"):
        llmeval.compare(table, sequential=True, **FINITE)


def test_extra_samples_of_a_few_items_are_not_taken_for_lost_ones_of_the_others():
    def rules(table):
        return {finding.rule for finding in llmeval.compare(table).account.findings}

    topped_up = tries(2, samples=5)
    topped_up[8:, 4] = np.nan
    assert "absent rows" not in rules(table_of(old=tries(1), new=topped_up))
    assert "absent rows" in rules(table_of(old=tries(1, samples=5), new=topped_up))
    assert "absent rows" in rules(table_of(old=tries(1), new=topped_up[:, ::-1]))


@pytest.mark.parametrize("k", [1, 2, 3, 4])
def test_pass_all_of_real_transcripts_equals_enumeration(data_dir, k):
    path = data_dir / "agents/tau_airline.jsonl.gz"
    trials = pd.read_json(path, lines=True).groupby("item")["label"].agg(list)
    by_item = [np.mean([all(subset) for subset in combinations(own, k)]) for own in trials]
    assert llmeval.estimate(path, pass_all=k)["estimate"].item() == pytest.approx(np.mean(by_item), abs=1e-12)
