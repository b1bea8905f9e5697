"""What a project gains from its earlier labels, and whether reusing them can cause a verdict.

python benchmarks/draws.py [chain] [page_chain] [lenient] [patched] [speed] [--scale SHARE_OF_THE_RUNS]
"""

import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
from common import run_scaled
from labeling import NEW, OLD, pair
from views import equal_models, rate, resampled, results

import llmeval
from llmeval.labels.amend import amend_labels
from llmeval.labels.folder import Folder
from llmeval.labels.rating import Rating
from llmeval.labels.ratings import ProjectRatings
from llmeval.labels.views import views_of
from llmeval.scores.columns import Layout
from llmeval.web.desk import Desk
from llmeval.web.sessions import open_session

sys.path.append(str(Path(__file__).parent.parent))
from tests.web.serving import responses


def saved(table, path):
    path.parent.mkdir(exist_ok=True)
    table.to_parquet(path)
    return path


def on_sheet(paths, n, rate_view, rater="ann", **options):
    """Draw a round, fill in its sheet and add it. Returns the number of ratings."""
    chosen, sheet = llmeval.select(paths, n, raters=[rater], **options), paths[0].with_name("sheet.csv")
    sheet.unlink(missing_ok=True)
    chosen.write_sheet(sheet)
    lines = pd.read_csv(sheet, dtype=str, keep_default_na=False)
    if len(lines):
        lines.assign(label=list(map(rate_view, lines["prompt"], lines["response"]))).to_csv(
            sheet, index=False
        )
        amend_labels(paths, [sheet], Layout({}))
    return len(lines)


def on_page(paths, n, rate_view, rater="ann", **options):
    """Label until the page stops, or `n` items are done. Returns the number of ratings."""
    desk, count = Desk(open_session(paths, Layout({}), options | {"budget": n}).work), 0
    offer = desk.offer(rater)
    while offer.view:
        offer = desk.rate(rater, offer.view, [rate_view(offer.texts["question"], offer.texts["response"])])
        count += 1
    return count


def one_chain(rows, means, size, label, random, folder):
    """The eighth comparison's ratings with and without the earlier ones, and whether each interval covers."""
    models = random.choice(means.index, 9, replace=False).tolist()
    table, labels = resampled(rows[rows["model"].isin(models)], size, random)
    # A response without an answer equals no other.
    answer = table["answer"].astype("str").fillna("none from " + table["model"]).str.strip()
    table = table.assign(prompt="Question " + table["item"], answer="Answer: " + answer)
    table["response"] = table["answer"]
    truth = dict(zip(zip(table["prompt"], table["answer"], strict=True), labels, strict=True))
    runs = {name: table[table["model"] == name] for name in models}

    def compared(old, new, place):
        paths = [saved(runs[name], place / f"{models.index(name)}.parquet") for name in (old, new)]
        count = label(paths, 200, lambda *view: truth[view], baseline=old, candidate=new, show="answer")
        found = llmeval.compare(paths, old, new)
        return count, found.low <= means[new] - means[old] <= found.high

    counts, covers = zip(*(compared(*both, folder / "kept") for both in pairwise(models)), strict=True)
    return counts[-1], compared(*models[-2:], folder / "afresh")[0], covers


def chains(label, runs, whole_benchmark):
    """Each comparison labels up to 200 items, of a table that has 200 or the whole benchmark's number."""
    for name in ("gsm8k", "math_level5"):
        (rows, means), random, found = results(name), np.random.default_rng(6), []
        size = rows["item"].nunique() if whole_benchmark else 200
        for _ in range(runs):
            with tempfile.TemporaryDirectory() as folder:
                found.append(one_chain(rows, means, size, label, random, Path(folder)))
        kept, afresh, covers = map(np.array, zip(*found, strict=True))
        ratio = afresh.sum() / kept.sum()
        error = np.std(afresh - ratio * kept) / kept.mean() / runs**0.5
        print(
            f"  {name}, {size} items, {runs} chains: {kept.mean():.0f} against {afresh.mean():.0f}, "
            f"{ratio:.2f} ± {error:.2f} times fewer; coverage {rate(covers.ravel(), runs)}",
            flush=True,
        )


def measure_chain(scale):
    print("Nine random models, each against the one before: the eighth sheet's rows, with and without reuse")
    for whole_benchmark in (False, True):
        chains(on_sheet, round(50 * scale), whole_benchmark)


def measure_page_chain(scale):
    print("The same on the page, which stops at a verdict")
    chains(on_page, round(50 * scale), whole_benchmark=True)


def lenient_days(population, label, random, folder):
    """Today's comparison of two equal models, and the one in which each view keeps its first label."""
    table, labels, mean = equal_models(population, 200, random)
    table = table.assign(
        prompt="Question " + table["item"].astype(str), response=[f"Answer {row}" for row in range(400)]
    )
    strict = dict(zip(table["response"], labels, strict=True))
    lenient = dict(
        zip(table["response"], np.maximum(labels, random.random(400) < 0.1 / (1 - mean)), strict=True)
    )
    old, new = (
        saved(table[table["model"] == name].drop(columns="label"), folder / f"{name}.parquet")
        for name in ("old", "new")
    )
    on_sheet([old], 200, lambda _, text: lenient[text], rater="ann")
    label([old, new], 100, lambda _, text: strict[text], rater="bob", baseline="old", candidate="new")
    found, read = llmeval.compare([old, new], "old", "new"), llmeval.read_scores(old, new)
    drawn = read["item"].isin(read["item"][(read["model"] == "new") & read["label"].notna()])
    first = read["response"].map(lenient).where(read["model"] == "old", read["response"].map(strict))
    mixed = read[["item", "model", "judge"]].assign(label=first.where(drawn))
    return found, llmeval.compare(mixed, "old", "new")


def measure_lenient(scale):
    print(
        "Equal models. Yesterday's rater labeled all of the baseline, ten points more leniently than today's"
    )
    population = pair("math_r1", OLD, NEW, "math")
    for label in (on_sheet, on_page):
        random, found = np.random.default_rng(7), []
        for _ in range(round(400 * scale)):
            with tempfile.TemporaryDirectory() as folder:
                found.append(lenient_days(population, label, random, Path(folder)))
        ours, mixed = ([one.verdict != "inconclusive" for one in own] for own in zip(*found, strict=True))
        held = sum(any("rater" in finding.rule for finding in one.account.findings) for one, _ in found)
        print(
            f"  {label.__name__}: false verdicts {rate(ours)}, with a second reading for raters in {held}; "
            f"if any rater's label were reused, {rate(mixed)}",
            flush=True,
        )


def measure_patched(scale):
    print("Equal models. After select, half of the judge's errors on the labeled rows are patched")
    population, random, found = pair("math_r1", OLD, NEW, "math"), np.random.default_rng(8), []
    for run in range(round(400 * scale)):
        table, labels, _ = equal_models(population, 2000, random)
        # The judge favours the candidate, which only the labels can correct.
        table["judge"] = table["judge"].mask((table["model"] == "new") & (random.random(4000) < 0.9), 1.0)
        chosen = llmeval.select(table, 300, seed=run)
        drawn = chosen.table.index.isin(chosen.rows.index)
        judge = table["judge"].mask(drawn & (random.random(4000) < 0.5), labels)
        patched = chosen.table.assign(label=np.where(drawn, labels, np.nan), judge=judge)
        unrecorded = patched.drop(columns="draw_purpose")
        found.append([llmeval.compare(one, "old", "new").verdict for one in (patched, unrecorded)])
    ours, patched = np.transpose(found)
    print(
        f"  false wins {rate(ours == 'better')}, false losses {rate(ours == 'worse')}; "
        f"false wins with the patched scores {rate(patched == 'better')}",
        flush=True,
    )


def cpu_seconds(work):
    seconds = []
    for _ in range(5):
        start = time.process_time()
        work()
        seconds.append(time.process_time() - start)
    return min(seconds)


def next_views(path, count):
    """The milliseconds from each rating to the next view: of CPU, and on the clock."""
    desk, times = Desk(open_session([path], Layout({}), {"baseline": "old", "candidate": "new"}).work), []
    offer = desk.offer("today")
    while offer.view and len(times) < count:
        start = np.array([time.process_time(), time.perf_counter()])
        offer = desk.rate("today", offer.view, [float(offer.texts["response"].startswith("right"))])
        times.append(1000 * ([time.process_time(), time.perf_counter()] - start))
    return np.array(times)


def measure_speed(scale):
    with tempfile.TemporaryDirectory() as temporary:
        folder, table = Path(temporary), responses(50_000, (0.5, 0.5))
        path = saved(table, folder / "page.parquet")
        views = views_of(llmeval.read_scores(table.assign(label=np.nan))).hashes.tolist()
        ratings = [Rating(view, "label", f"rater {row // 50_000}", row % 2) for row, view in enumerate(views)]
        ProjectRatings(Folder(folder / "llmeval-labels")).add(ratings)
        times = next_views(path, 300)
        print(f"The next view, {len(times)} times, with {len(ratings):,} ratings of the table's views")
        for name, own in zip(("CPU", "clock"), times.T, strict=True):
            print(f"  {name}: median {np.median(own):.0f} ms, most {own.max():.0f} ms")

    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        own = responses(2000, seed=10**6).assign(prompt=lambda rows: "Other " + rows["prompt"])
        on_sheet([path := saved(own, folder / "own.parquet")], 100, lambda _, text: int("right" in text))
        print(f"compare, with its own draw alone: {cpu_seconds(lambda: llmeval.compare(path)):.3f} s of CPU")
        for seed in range(count := round(300 * scale)):
            other = saved(responses(2000, seed=seed), folder / "other.parquet")
            llmeval.select(other, 50).write_sheet(folder / "other.csv")
        print(f"  beside {count} draws of other tables: {cpu_seconds(lambda: llmeval.compare(path)):.3f} s")


if __name__ == "__main__":
    parts = {
        "chain": measure_chain,
        "page_chain": measure_page_chain,
        "lenient": measure_lenient,
        "patched": measure_patched,
        "speed": measure_speed,
    }
    run_scaled(parts, __doc__)
