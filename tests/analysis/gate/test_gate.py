import json

import numpy as np
import pandas as pd
import pytest

import llmeval
from llmeval import InputError
from llmeval.cli.main import main

ALARM = {"by": "category", "must_be": "not shown worse"}


def table(n=400, seed=0, gain=0.15, dearer=1.0):
    random = np.random.default_rng(seed)
    length = np.tile(random.lognormal(0, 0.5, n), 2)
    new = np.repeat([0, 1], n)
    label = (random.random(2 * n) < 0.7 + gain * new) * 1.0
    return pd.DataFrame(
        {
            "item": np.tile(np.arange(n), 2),
            "model": np.where(new, "new", "old"),
            "category": np.tile(np.arange(n) % 4, 2).astype(str),
            "label": label,
            "judge": label + random.normal(0, 0.4, 2 * n),
            "cost": 1e-4 * length * random.lognormal(0, 0.1, 2 * n) * dearer**new,
            "latency": length * random.lognormal(0, 0.1, 2 * n) * dearer**new,
            "status": "ok",
        }
    )


def gate(rows, *checks, **options):
    return llmeval.gate(rows, "old", "new", list(checks), **options)


def failing(rows, where):
    rows = rows.copy()
    rows.loc[where, ["label", "judge", "cost", "latency"]] = np.nan
    return rows.assign(status=np.where(where, "failed", "ok"))


@pytest.mark.parametrize("options", [{}, {"sequential": True}, {"failures": "wrong"}, {"failures": "ignore"}])
@pytest.mark.parametrize("labeled", [1, 0.3])
def test_compare_is_the_list_of_one(options, labeled):
    rows = table()
    rows = failing(
        rows.assign(label=rows["label"].where(rows["item"] * 7 % 10 < 10 * labeled)), rows.index % 41 == 0
    )
    row, result = gate(rows, {}, **options).checks.iloc[0], llmeval.compare(rows, "old", "new", **options)
    assert row[["estimate", "low", "high"]].tolist() == pytest.approx(
        [result.estimate, result.low, result.high]
    )


@pytest.mark.parametrize(("dearer", "verdict"), [(1.0, "pass"), (1.1, "undecided"), (1.5, "fail")])
@pytest.mark.parametrize("check", [{"metric": "cost"}, {"metric": "latency", "quantile": 0.5}])
def test_a_relative_margin_in_any_unit(check, dearer, verdict):
    rows = table(dearer=dearer)
    found = gate(rows, {"must_be": "better"}, check | {"margin": "10%"})
    row = found.checks.iloc[1]
    assert found.verdict == row["verdict"] == verdict and row["low"] < dearer - 1 < row["high"]
    other = gate(
        rows.assign(cost=rows["cost"] * 1e6, latency=rows["latency"] / 1e3), check | {"margin": "10%"}
    )
    assert other.checks[["low", "high"]].iloc[0].tolist() == pytest.approx([row["low"], row["high"]])


def test_small_amounts_are_not_taken_for_rates_and_equal_ones_pass():
    rows = table().rename(columns={"cost": "dollars"}).assign(tokens=lambda frame: 100 + frame["item"] % 7)
    checks = (
        {"metric": "dollars", "lower_is_better": True, "margin": 1e-5},
        {"metric": "tokens", "margin": "5%"},
    )
    assert gate(rows, *checks).verdict == "pass"


def test_a_partly_labeled_metric_is_calibrated_like_the_label():
    rows = table()
    rows["polite"] = rows["label"].where(rows["item"] % 4 == 0)
    alone = llmeval.compare(rows.assign(label=rows["polite"]), "old", "new")
    assert alone.judges and gate(rows, {"metric": "polite"}).checks["low"][0] == pytest.approx(alone.low)


def test_a_loss_in_one_slice_fails_a_better_model():
    rows = table(1200, gain=0.25)
    hurt = (rows["model"] == "new") & (rows["category"] == "2")
    rows.loc[hurt, "label"] = (np.arange(hurt.sum()) % 100 < 48) * 1.0
    found = gate(rows, {"must_be": "better"}, ALARM)
    assert found.checks["verdict"].tolist() == ["pass", "fail", "pass", "pass", "pass"]
    assert "falls short on label for category 2" in str(found)
    result = llmeval.compare(rows, "old", "new", by="category")
    assert result.verdict == "better" and "But it is worse on category 2." in result.decision
    assert result.slices["low"].tolist() == pytest.approx(found.checks["low"][1:].tolist())
    alone = llmeval.compare(rows[rows["category"] == "2"], "old", "new", alpha=0.05 / 4)
    assert result.slices["high"][0] == pytest.approx(alone.high)


@pytest.mark.parametrize("share", [0.6, 1])
def test_failures_never_silence_an_alarm(share):
    rows = table()
    broken = (rows["model"] == "new") & (rows["category"] == "1") & (rows["item"] < 400 * share)
    assert gate(rows, ALARM).verdict == "pass"
    assert gate(failing(rows, broken), ALARM).verdict == "undecided"
    assert gate(failing(rows, broken), {"metric": "failed", "margin": "10%"}).verdict == "fail"


def test_timeouts_may_be_slower_than_any_reply():
    rows = table().assign(latency=lambda frame: 1 + frame["latency"] / 100)
    check = {"metric": "latency", "quantile": 0.95, "margin": "50%"}
    assert gate(rows, check).verdict == "pass"
    assert gate(failing(rows, rows.index >= 760), check).verdict == "undecided"


def test_without_labels_only_a_judges_opinion_can_pass():
    rows = table().assign(label=np.nan)
    assert gate(rows, {}).verdict == gate(rows, ALARM).verdict == "undecided"
    found = gate(rows, {"metric": "judge", "must_be": "better"})
    assert found.verdict == "pass" and "judge's opinion" in str(found)


def test_a_sequential_gate_names_what_it_cannot_check():
    rows, cost = table(2000, dearer=0.7), {"metric": "cost", "margin": "10%"}
    with pytest.raises(InputError, match=r"cost has no known range[^\n]*$"):
        gate(rows, cost, {"metric": "latency", "quantile": 0.95}, sequential=True)
    found = gate(rows, {"must_be": "better"}, cost | {"bounds": [0, 1e-3]}, ALARM, sequential=True)
    assert found.verdict == "pass" and found.checks["low"][1] < -0.3 < found.checks["high"][1]


def test_dask_equals_one_machine():
    dd = pytest.importorskip("dask.dataframe")
    rows = failing(table(), np.arange(800) % 97 == 0)
    checks = [ALARM, {"metric": "cost", "margin": "10%"}, {"metric": "latency", "quantile": 0.9}]
    pd.testing.assert_frame_equal(gate(dd.from_pandas(rows, 3), *checks).checks, gate(rows, *checks).checks)


@pytest.mark.parametrize(("dearer", "status"), [(1.0, 0), (1.5, 3), (1.1, 4)])
def test_the_command_exits_by_its_verdict(tmp_path, capsys, dearer, status):
    table(dearer=dearer).to_csv(tmp_path / "t.csv", index=False)
    (tmp_path / "gate.toml").write_text('[[check]]\nmetric = "cost"\nmargin = "10%"\n')
    words = ["gate", str(tmp_path / "t.csv"), "--config", str(tmp_path / "gate.toml"), "--baseline", "old"]
    with pytest.raises(SystemExit) as stop:
        main([*words, "--candidate", "new", "--json"])
    assert stop.value.code == status and json.loads(capsys.readouterr().out)["checks"][0]["metric"] == "cost"
    with pytest.raises(SystemExit, match="2"):
        main(words)


def test_a_gate_on_cost_needs_no_labels():
    assert (
        gate(table().drop(columns=["label", "judge"]), {"metric": "cost", "margin": "10%"}).verdict == "pass"
    )


def test_a_slice_of_failures_is_worse_if_they_count_as_wrong():
    rows = table()
    rows = failing(rows, (rows["model"] == "new") & (rows["category"] == "1"))
    assert llmeval.compare(rows, "old", "new", by="category", failures="wrong").worse_slices == ["1"]


def test_a_column_named_failed_is_not_passed_over(tmp_path):
    table().assign(failed=1).to_csv(tmp_path / "t.csv", index=False)
    with pytest.raises(InputError, match="Rename the column"):
        gate(tmp_path / "t.csv", {"metric": "failed", "margin": 0.1})


def test_score_cost_and_long_replies_by_category_on_real_data(data_dir):
    checks = [{"must_be": "better"}, {"metric": "cost", "margin": "10%"}, ALARM]
    checks += [{"metric": "completion_tokens", "quantile": 0.95, "margin": "20%"}]
    path, models = (
        data_dir / "teams/router_arena.parquet",
        ["claude-3-haiku-20240307", "gemini-2.0-flash-001"],
    )
    assert llmeval.gate(path, *models, checks).verdict == "pass"
    assert llmeval.gate(path, *models[::-1], checks).checks["verdict"][:2].tolist() == ["fail", "fail"]


@pytest.mark.parametrize("check", [{}, {"quantile": 0.9}])
def test_a_latency_that_is_missing_when_slow_cannot_pass(check):
    rows = table(dearer=1.5)
    rows["latency"] = rows["latency"].mask((rows["model"] == "new") & (rows["latency"] > 1.5))
    found = gate(rows, check | {"metric": "latency", "margin": "20%"})
    assert found.verdict == "undecided" and "values missing" in str(found)


def test_a_cost_on_a_random_few_items_still_decides():
    rows = table(n=1000)
    rows["cost"] = rows["cost"].where(rows["item"].isin(np.random.default_rng(0).choice(1000, 200)))
    assert gate(rows.drop(columns="judge"), {"metric": "cost", "margin": "10%"}).verdict == "pass"


def test_a_model_without_any_cost_cannot_pass():
    rows = table()
    rows["cost"] = np.where(rows["model"] == "old", 1e-3 + rows["cost"] / 100, np.nan)
    found = gate(rows, {"metric": "cost", "margin": "10%"})
    assert found.verdict == "undecided" and "new has no value of cost" in str(found)


def test_blanks_in_a_second_metric_count_as_they_do_in_the_label():
    rows = table().drop(columns="judge")
    safe = rows["label"].mask((rows["model"] == "new") & (rows["label"] == 0) & (rows["item"] % 4 > 0))
    row = gate(rows.assign(safe=safe), {"metric": "safe"}).checks.iloc[0]
    result = llmeval.compare(rows.assign(label=safe), "old", "new")
    assert result.n_missing and [row["low"], row["high"]] == pytest.approx([result.low, result.high])


@pytest.mark.parametrize("metric", ["judge", "latency"])
def test_a_draw_for_labeling_leaves_automatic_columns_alone(metric):
    rows = table().assign(label=np.nan)
    rows.loc[5, metric] = np.nan
    drawn = llmeval.select(rows, 40).table
    drawn["label"] = table()["label"].where(drawn["draw_round"] > 0)
    before, after = (gate(source, {"metric": metric, "margin": 0.3}) for source in (rows, drawn))
    pd.testing.assert_frame_equal(after.checks, before.checks)
    assert after.verdict == "pass" and after.notes == before.notes


@pytest.mark.parametrize("name", ["latency_ms", "totalCost", "tokens_per_second", "Toxicity"])
def test_a_name_that_suggests_a_harm_must_give_its_direction(name):
    rows = table(dearer=2).rename(columns={"latency": name})
    with pytest.raises(InputError, match=f"Is less of {name} better"):
        gate(rows, {"metric": name, "margin": "10%"})
    assert gate(rows, {"metric": name, "margin": "10%", "lower_is_better": True}).verdict == "fail"


@pytest.mark.parametrize(("model", "value"), [("new", "other"), ("new", None), ("old", None)])
def test_items_that_changed_category_stay_in_their_slice(model, value):
    rows = table()
    broken = rows["category"] == "1"
    rows.loc[broken & (rows["model"] == "new"), "label"] = 0.0
    moved = rows.assign(category=rows["category"].mask(broken & (rows["model"] == model), value))
    found = gate(moved, ALARM)
    pd.testing.assert_frame_equal(
        *(decision.checks.drop(columns="note") for decision in (found, gate(rows, ALARM)))
    )
    assert found.verdict == "fail" and "differ in category on 100 items" in str(found)
    result = llmeval.compare(moved, "old", "new", by="category")
    assert result.worse_slices == ["1"] and "differ in category" in str(result)


def test_a_column_that_tells_samples_apart_keeps_its_values():
    rows = pd.concat([table(seed=seed).assign(sample=seed, heat=f"t{seed}") for seed in (0, 1)])
    assert sorted(llmeval.compare(rows, "old", "new", by="heat").slices["heat"]) == ["t0", "t1"]


def test_failed_requests_are_not_also_said_to_be_left_out():
    rows = table()
    said = str(gate(failing(rows, rows.index == 401), {"metric": "latency", "margin": "20%"}))
    assert "1 request failed" in said and "left out" not in said


@pytest.mark.parametrize("slip", [-1, 99])
def test_a_slip_in_a_second_metric_is_refused(slip):
    rows = table().assign(safe=lambda frame: frame["label"].mask(frame.index == 7, slip))
    with pytest.raises(InputError, match=f"{slip} stands apart from the other values of safe"):
        gate(rows, {"metric": "safe"})
    assert len(gate(rows, {"metric": "safe", "bounds": [-1, 99]}).checks) == 1
