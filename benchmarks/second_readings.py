"""False verdicts where a table can be read in two ways, and what the second readings cost on clean tables.

python benchmarks/second_readings.py [validity | choice | users | judges | price] [RUNS] [WORD]

The models are equal unless a case says otherwise. WORD picks the cases whose name holds it. `price` also runs
on another version of the package, on the same tables.
"""

from functools import cache, partial

import numpy as np
import pandas as pd
from common import data_dir, monte_carlo_error
from ordinary_days import at_accuracy, drawn, main, ramp, repeated_prompts, table_of, validity

import llmeval


@cache
def real(name):
    return pd.read_parquet(data_dir() / f"{name}.parquet")


def wrong_ones_blank(random, blanks, judge=False, paired=True, items=1000):
    """So many of the candidate's wrong labels are blank. For many, the models are wrong more often."""
    label, score = at_accuracy(random, np.full((items, 2), 0.7 if blanks < 250 else 0.45))
    labeled = np.ones((items, 2), bool)
    labeled[random.permutation(np.flatnonzero(label[:, 1] == 0))[:blanks], 1] = False
    table = table_of(label, score, labeled)
    return (table if judge else table.drop(columns="judge")).assign(
        **{} if paired else {"item": range(2 * items)}
    )


def english_favoured(random, factor=5, judge=True, others=("de", "fr", "ja"), items=3000, rate=0.3):
    """The candidate gains 0.12 on the English half and loses as much elsewhere, and the judge is weak."""
    english = random.random(items) < 0.5
    language = np.where(english, "en", random.choice(others, items))
    label = 1.0 * (random.random((items, 2)) < 0.6 + np.where(english, 0.12, -0.12)[:, None] * [0, 1])
    score = np.where(random.random((items, 2)) < 0.5, label, random.random((items, 2)) < 0.6)
    table = table_of(
        label, score, random.random(items) < np.where(english, rate, rate / factor), language=language
    )
    return table if judge else table.drop(columns="judge")


def own_raters(random, each=5, shared=0):
    """One system of `wmt_raters` against itself, on resampled segments, with `each` raters a side."""
    ratings = real("teams/wmt_raters")
    ratings = ratings[ratings["model"] == random.choice(ratings["model"].unique())]
    raters = random.permutation(ratings["rater"].unique())
    segments = pd.DataFrame({"item": random.choice(ratings["item"].unique(), 104), "fresh": range(104)})
    rows = segments.merge(ratings[["item", "rater", "label"]]).assign(item=lambda rows: rows.pop("fresh"))
    own = {"old": raters[: each + shared], "new": raters[each : 2 * each + shared]}
    return pd.concat(rows[rows["rater"].isin(names)].assign(model=model) for model, names in own.items())


def raters_by_leniency(random, share):
    """The lenient rater passes a third of the wrong answers, and reads this share of the candidate's."""
    label, _ = drawn(random, 600)
    lenient = random.random((600, 2)) < [1 - share, share]
    label = np.maximum(label, lenient & (random.random((600, 2)) < 1 / 3))
    return table_of(label, label, rater=np.where(lenient, "lenient", "strict")).drop(columns="judge")


def pools_of_raters(random):
    """Each model has a hundred raters of its own, and all of the candidate's are lenient."""
    table = raters_by_leniency(random, 1)
    return table.assign(rater=table["rater"] + random.integers(100, size=len(table)).astype(str))


def more_by_a_lenient_rater(random):
    """One rater labels both responses to 100 items, and a lenient one 400 more of the candidate's."""
    label, judge = drawn(random, 1000)
    place = random.permutation(1000)[:, None]
    lenient = (place >= 100) & (place < 500) & [False, True]
    label = np.maximum(label, lenient & (random.random((1000, 2)) < 1 / 3))
    return table_of(label, judge, (place < 100) | lenient, rater=np.where(lenient, "lenient", "strict"))


def perfect_judge_chose(random):
    """The judge is always right, and the baseline's failures were labeled five times as often."""
    label, _ = drawn(random, 3000)
    return table_of(
        label, label, random.random((3000, 2)) < np.where((label == 0) & [True, False], 0.4, 0.08)
    )


def overwritten(random, share):
    """The judge is lenient to the candidate, and this share of the labeled rows' scores was corrected."""
    label, judge = drawn(random, 3000)
    judge = np.maximum(judge, (random.random((3000, 2)) < 0.4) & [False, True])
    labeled = random.random(3000) < 0.1
    return table_of(
        label, np.where(labeled[:, None] & (random.random((3000, 2)) < share), label, judge), labeled
    )


def within_weeks(random, first=True):
    """Twelve weeks of 250 items. In each, 25 are labeled: the first of a shuffled week, or any."""
    week, place = np.divmod(np.arange(3000), 250)
    labeled = place < 25 if first else random.permuted(place.reshape(12, -1), axis=1).ravel() < 25
    return table_of(*drawn(random, 3000), labeled, week=week)


def repeats_in_input(random):
    return repeated_prompts(random).rename(columns={"prompt": "input"})


def ramp_by_model(random, prefix=""):
    log = ramp(random, 8000, 8000).sort_values("model", kind="stable")
    return log.assign(item=prefix + log["item"].astype(str))


def ramp_with_dates(random, form):
    """Nothing but a column of dates in this form tells the order."""
    log = ramp(random, 8000, 8000)
    dates = pd.date_range("2026-01-05", periods=8000, freq="20min").strftime(form)
    return log.assign(date=dates, item=random.permutation(8000)).sort_values("model", kind="stable")


CASES = {
    **{
        f"{count} of 1,000 labels blank": partial(wrong_ones_blank, blanks=count)
        for count in (20, 167, 334, 500)
    },
    "167 blank, with a judge": partial(wrong_ones_blank, blanks=167, judge=True),
    "500 blank, with a judge": partial(wrong_ones_blank, blanks=500, judge=True),
    "167 blank, split traffic": partial(wrong_ones_blank, blanks=167, paired=False),
    "language: English labeled 5 times as often": english_favoured,
    "language: 5 times, and no judge": partial(english_favoured, judge=False),
    "language: all English, and a fifth of the German": partial(english_favoured, others=["de"], rate=1),
    "language: 1.5 times": partial(english_favoured, factor=1.5),
    "language: only English, of 26": partial(
        english_favoured, factor=np.inf, others=np.arange(25).astype(str)
    ),
    "wmt_raters: five a side": own_raters,
    "wmt_raters: one a side": partial(own_raters, each=1),
    "wmt_raters: four a side, and two shared": partial(own_raters, each=4, shared=2),
    "raters: the lenient one reads 80% of the candidate": partial(raters_by_leniency, share=0.8),
    "raters: the lenient one reads 55% of the candidate": partial(raters_by_leniency, share=0.55),
    "raters: a hundred a side, in pools that differ": pools_of_raters,
    "raters: a lenient one labels more of the candidate": more_by_a_lenient_rater,
    "a perfect judge chose the labels": perfect_judge_chose,
    "scores overwritten on all labeled rows": partial(overwritten, share=1),
    "scores overwritten on 97%": partial(overwritten, share=0.97),
    "weeks: the first rows of each are labeled": within_weeks,
    "weeks: any rows of each are labeled": partial(within_weeks, first=False),
    "repeats in input": repeats_in_input,
    "a ramp sorted by model": ramp_by_model,
    "a ramp sorted by model, with ids such as req-17": partial(ramp_by_model, prefix="req-"),
    "a ramp sorted by model, with dates such as 01/31/2026": partial(ramp_with_dates, form="%m/%d/%Y"),
}


def choice(runs, word):
    """Twenty prompts, all equal to the baseline, on 300 items."""
    random, passes = np.random.default_rng(0), []
    names = [f"p{number}" for number in range(20)]
    for _ in range(runs):
        label = 1.0 * (random.random((300, 21)) < random.beta(1.4, 0.6, (300, 1)))
        table = pd.DataFrame(
            {"item": np.arange(300).repeat(21), "model": ["old", *names] * 300, "label": label.ravel()}
        )
        best = names[label[:, 1:].mean(axis=0).argmax()]
        alone, together = (
            llmeval.gate(table, "old", named, [{"must_be": "better"}]) for named in (best, names)
        )
        pointed = "--candidate" in " ".join(alone.notes)
        passes.append(
            [alone.verdict == "pass", alone.verdict == "pass" and not pointed, together.verdict == "pass"]
        )
    print(
        "The best alone passes in {:.3f}, and without a pointer in {:.3f}; all together in {:.3f}.".format(
            *np.mean(passes, axis=0)
        )
    )


def users(runs, word):
    """5% of the users send 70% of the rows and lose 0.10. The others gain 0.06."""
    random, verdicts = np.random.default_rng(0), []
    user = np.arange(1000).repeat(np.where(np.arange(1000) < 50, 133, 3))
    for _ in range(runs):
        accuracy = 0.7 + np.where(user < 50, -0.1, 0.06)[:, None] * [0, 1]
        table = table_of(*at_accuracy(random, accuracy), user_id=user)
        for mean_over in ("items", "units"):
            for sequential in (False, True):
                result = llmeval.compare(table, "old", "new", sequential=sequential, mean_over=mean_over)
                verdicts.append([mean_over, sequential, result.verdict])
    print(
        pd.DataFrame(verdicts, columns=["mean_over", "sequential", "verdict"]).value_counts().sort_index()
        / runs
    )


def resampled(random, name, labels, items=None, models=2):
    """Some models of a real table, on items drawn with replacement, of which `labels` keep their labels."""
    table = real(name).drop(
        columns=["prompt", "question", "cluster", "response", "answer", "reference"], errors="ignore"
    )
    table = table[table["model"].isin(random.choice(table["model"].unique(), models, replace=False))]
    ids = table["item"].unique()
    fresh = pd.DataFrame({"item": random.choice(ids, items or len(ids))}).rename_axis("fresh").reset_index()
    rows = fresh.merge(table).assign(item=lambda rows: rows.pop("fresh"))
    kept = random.permutation(len(fresh)) < labels
    return rows.assign(label=rows["label"].where(kept[rows["item"]]))


def judges(runs, word):
    """Where `diagnose` ranks the GPT-4 judge of `triviaqa_judges`, at 40 labels."""
    random, found = np.random.default_rng(0), []
    [gpt4] = [name for name in real("teams/triviaqa_judges") if name.startswith("judge") and "gpt" in name]
    for _ in range(runs):
        table = resampled(random, "teams/triviaqa_judges", 40, models=1)
        rows = llmeval.diagnose(table).set_index("judge")
        perfect, saved = rows["agreement"] > 0.999, rows["labels_saved"]
        behind_a_worse_judge = (~perfect & (saved > saved[gpt4])).any()
        found.append([perfect[gpt4], saved[gpt4] == 0, perfect[gpt4] and behind_a_worse_judge])
    print(
        "It is perfect in {:.3f}, saves no label in {:.3f}, and is perfect yet behind a judge with errors in "
        "{:.3f}.".format(*np.mean(found, axis=0))
    )


def only(table, judge):
    return table.drop(columns=[name for name in table if name.startswith("judge") and judge not in name])


CLEAN = {
    "triviaqa_judges, 40 labels": lambda random: resampled(random, "teams/triviaqa_judges", 40),
    "triviaqa_judges, 100 labels": lambda random: resampled(random, "teams/triviaqa_judges", 100),
    "triviaqa_judges, 240 of 400": lambda random: resampled(random, "teams/triviaqa_judges", 240),
    "triviaqa_judges, GPT-4, 40 labels": lambda random: only(
        resampled(random, "teams/triviaqa_judges", 40), "gpt"
    ),
    "hanna_stories, 48 of 96": lambda random: resampled(random, "judged/hanna_stories", 48),
    "mmlu_pro, 300 of 2,000": lambda random: resampled(random, "results/mmlu_pro", 300, 2000),
    "mmlu_pro, 1,600 of 2,000": lambda random: resampled(random, "results/mmlu_pro", 1600, 2000),
    "router_arena, 200 of 809": lambda random: resampled(random, "teams/router_arena", 200),
    "wmt_raters, all labeled": lambda random: resampled(random, "teams/wmt_raters", 104),
    "evouna_trivia, 200 of 1,938": lambda random: resampled(random, "teams/evouna_trivia", 200),
    "gsm8k, all labeled": lambda random: resampled(random, "results/gsm8k", 1319),
}


def price(runs, word):
    print(f"A share of 5% has a Monte Carlo error of {monte_carlo_error(0.05, runs):.3f}.")
    for name, make in CLEAN.items():
        if word in name:
            random = np.random.default_rng(0)
            tables = (make(random) for _ in range(runs))
            results = [llmeval.compare(table, *sorted(table["model"].unique())) for table in tables]
            width = np.mean([result.high - result.low for result in results])
            accounts = [result.account for result in results if hasattr(result, "account")]
            acted = sum(any(finding.second_reading for finding in own.findings) for own in accounts) / runs
            print(f"{name:36} width {width:.4f}, a second reading in {acted:.3f}", flush=True)


if __name__ == "__main__":
    false_verdicts = partial(
        validity,
        cases={name: (make, {"bounds": (0, 25)} if "wmt" in name else {}) for name, make in CASES.items()},
    )
    main({"validity": false_verdicts, "choice": choice, "users": users, "judges": judges, "price": price})
