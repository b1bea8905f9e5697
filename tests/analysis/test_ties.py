import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom

import llmeval
from llmeval.stats.share import Share


def answers(size=1000, changed=0.1, gain=0.0, seed=0):
    """Of the `changed` answers, the candidate gets 0.5 + gain right, and the baseline the others."""
    random = np.random.default_rng(seed)
    differs, wins = random.random(size) < changed, random.random(size) < 0.5 + gain
    old = np.where(differs, ~wins, random.random(size) < 0.8)
    table = pd.DataFrame({"item": [*range(size)] * 2, "model": np.repeat(["old", "new"], size)})
    truth = np.r_[old, old ^ differs] * 1.0
    return table.assign(truth=truth, response=np.where(truth, "right", "wrong"), label=np.nan)


def after_round(table, n, **options):
    chosen = llmeval.select(table, n, **options)
    done = chosen.table.copy()
    done.loc[chosen.rows.index, "label"] = chosen.rows["truth"]
    return done


def test_a_comparison_draws_only_unequal_views(tmp_path):
    table = answers().rename(columns={"response": "answer"}).eval("response = model + answer")
    assert llmeval.select(table, 40).n_tied == 0
    chosen = llmeval.select(table, 40, show="answer")
    assert (chosen.rows.groupby("item")["answer"].nunique() == 2).all() and chosen.n_tied > 850
    after_round(table, 40, show="answer").to_csv(tmp_path / "scores.csv", index=False)
    result = llmeval.compare(tmp_path / "scores.csv")
    assert result.n_labeled == 40 and result.n_unlabeled == 960 and result.high - result.low < 0.07


def test_ties_that_were_passed_over_give_no_estimate_until_they_are_drawn():
    done = after_round(answers(), 60)
    assert llmeval.estimate(done)["estimate"].isna().all()
    found = llmeval.estimate(after_round(done, 300, goal="estimate"))
    assert ((found["low"] < 0.77) & (found["high"] > 0.77)).all()


@pytest.mark.parametrize("changed", [0.1, 0.95])
def test_a_models_own_interval_allows_any_value_on_the_ties_that_were_passed_over(changed):
    done = after_round(answers(changed=changed), 1000)
    found, own = llmeval.estimate(done, population="finite"), done.groupby("model")["label"]
    least, most = (own.sum() / 1000).to_numpy(), (1 - (own.count() - own.sum()) / 1000).to_numpy()
    assert found[["low", "high"]].to_numpy() == pytest.approx(np.c_[least, most], abs=0.005)
    assert found["estimate"].isna().all()
    # Beside the error of a sample of items, a few ties cannot move the estimate much.
    assert llmeval.estimate(after_round(answers(changed=changed), 100))["estimate"].notna().all() == (
        changed > 0.9
    )
    assert (found["n_labeled"] + found["n_unlabeled"] == 1000).all()


def test_rank_gives_the_gap_that_compare_finds_on_equal_views():
    compared = after_round(answers(gain=0.3), 60)
    for done in (compared, after_round(compared, 50, goal="estimate")):
        gap, result = llmeval.rank(done).differences.iloc[0], llmeval.compare(done)
        assert (gap["model"], gap["separated"]) == ("new", True)
        assert gap[["estimate", "low", "high"]].tolist() == [result.estimate, result.low, result.high]


def test_labeling_every_unequal_item_gives_the_result_of_labeling_all():
    table = answers(gain=0.2)
    found, whole = llmeval.compare(after_round(table, 1000)), llmeval.compare(table.eval("label = truth"))
    assert found.estimate == pytest.approx(whole.estimate)
    assert [found.low, found.high] == pytest.approx([whole.low, whole.high], abs=0.004)


@pytest.mark.parametrize("sequential", [False, True])
def test_a_change_that_alters_few_responses_passes_a_margin_without_labels(sequential):
    def result(changed):
        return llmeval.compare(answers(2000, changed), margin=0.02, sequential=sequential)

    assert result(0).verdict == result(0.003).verdict == "not worse" and result(0.003).p_value < 0.05
    assert result(0.02).verdict == "inconclusive" and result(0.02).low < -0.02


def test_a_gate_counts_equal_views():
    checks = [{"metric": "label", "margin": 0.03}]
    assert llmeval.gate(answers(changed=0), "old", "new", checks).verdict == "pass"
    assert llmeval.gate(after_round(answers(gain=-0.45), 60), "old", "new", checks).verdict == "fail"


def test_equal_responses_with_unequal_values_are_no_ties():
    table = answers(changed=0)
    table["label"] = (table["truth"] / 2 + 0.2 * (table["model"] == "new")).where(table["item"] % 10 == 0)
    assert llmeval.compare(table).verdict == "better"


def test_failed_requests_count_in_full_beside_ties():
    table = answers(gain=0.3)
    failed = (table["model"] == "new") & (table["item"] < 100)
    table = table.assign(status=np.where(failed, "failed", "ok"), response=table["response"].mask(failed))
    result = llmeval.compare(after_round(table, 1000), failures="wrong")
    means = table["truth"].mask(failed, 0).groupby(table["model"]).mean()
    assert result.estimate == pytest.approx(means["new"] - means["old"], abs=1e-3)


@pytest.mark.parametrize("sequential", [False, True])
def test_the_p_value_agrees_with_the_interval_at_a_margin(sequential):
    done = after_round(answers(), 80)
    edge = -llmeval.compare(done, sequential=sequential).low
    passed, missed = (
        llmeval.compare(done, margin=edge * factor, sequential=sequential) for factor in (1.1, 0.9)
    )
    assert passed.verdict == "not worse" and missed.verdict == "inconclusive"
    assert passed.p_value < 0.05 < missed.p_value


def test_intervals_cover_with_equal_views():
    results = [llmeval.compare(after_round(answers(400, gain=0.3, seed=seed), 25)) for seed in range(30)]
    assert np.mean([result.low <= 0.06 <= result.high for result in results]) > 0.85


def test_macro_weighs_tasks_before_ties_are_taken_out():
    table = pd.concat([answers(200, 0.5, 0.5).assign(task="a"), answers(800, 0.02, -0.5).assign(task="b")])
    found = llmeval.compare(after_round(table, 1000), macro=True)
    assert found.estimate == pytest.approx(llmeval.compare(table.eval("label = truth"), macro=True).estimate)


def test_an_estimate_asks_for_each_view_once_and_serves_every_model():
    chosen = llmeval.select(answers(), 220, goal="estimate")
    assert chosen.n_views == 220 and chosen.n_rows > 380
    assert chosen.table["label_prob"].to_numpy() == pytest.approx(0.2, abs=0.01)


def test_fixing_yesterdays_labeled_failures_wins_nothing():
    wins = 0
    for seed in range(8):
        old = after_round(answers(changed=0, seed=seed).query("model == 'old'"), 300, seed=seed)
        fixed, truth = (old["label"] == 0).to_numpy(), old["truth"].to_numpy(copy=True)
        truth[np.flatnonzero(old["label"].isna() & (truth == 1))[: fixed.sum()]], truth[fixed] = 0, 1
        new = old[["item"]].assign(model="new", truth=truth, response=np.where(truth, "right", "wrong"))
        wins += llmeval.compare(after_round(pd.concat([old, new]), 60, seed=seed)).verdict == "better"
    assert wins <= 1


def test_a_plan_counts_only_the_unequal_items():
    table = answers(4000)
    plan = llmeval.plan(after_round(table, 100), gap=0.02)
    every = llmeval.plan(table.drop(columns="response").eval("label = truth"), gap=0.02)
    assert plan.gap == 0.02 and plan.views == 2 * plan.labels
    assert plan.labels == pytest.approx(every.labels / 10, rel=0.2)


@pytest.mark.parametrize("share", [0.002, 0.05, 0.4])
def test_limits_of_a_share_by_enumeration(share):
    n, hits = 300, np.arange(301)
    shares = [Share.of(1.0 * (np.arange(n) < count), np.ones(n)) for count in hits]
    assert [found.n for found in shares] == pytest.approx([n] * 301)
    chance = binom.pmf(hits, n, share)
    assert chance @ [found.limits(0.025)[1] < share for found in shares] < 0.03
    assert (
        chance
        @ [not low <= share <= high for low, high in (found.limits_at_any_time(0.05) for found in shares)]
        < 0.05
    )
