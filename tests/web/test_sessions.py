"""The page's work on a table, without a server: what is asked, and what the other commands then say."""

import numpy as np
import pandas as pd
import pytest

import llmeval
from llmeval.labels.criteria import Criterion
from llmeval.scores.columns import Layout
from llmeval.web.asking import Asked
from llmeval.web.desk import LEASE_SECONDS, Desk
from llmeval.web.sessions import open_session
from tests.web.serving import ratings_beside, responses


@pytest.fixture
def saved(tmp_path):
    def save(table, name="scores.csv"):
        table.to_csv(tmp_path / name, index=False)
        return tmp_path / name

    return save


def desk_for(*paths, twice=0.0, label_column=None, **options):
    page = open_session(paths, Layout.from_options(label_column=label_column), options)
    desk = Desk(page.work, twice)
    desk.page, desk.session = page, page.work.session
    return desk


def truth(offer):
    return [float(offer.texts["response"].startswith("right"))]


def work(desk, rater="one", most=10_000, answer=truth):
    """The offers that the rater answered."""
    offer, seen = desk.offer(rater), []
    while offer.view and len(seen) < most:
        seen.append(offer)
        offer = desk.rate(rater, offer.view, answer(offer))
    return seen


def figures(result):
    return result.estimate, result.low, result.high


def test_it_stops_at_the_verdict_which_every_command_then_gives(saved, cli, tmp_path):
    path = saved(responses(2000, (0.3, 0.9)))
    before, desk = path.read_bytes(), desk_for(path, budget=200)
    seen, answer = work(desk), desk.session.pool.answer
    assert (answer.ending, answer.verdict) == ("reached", "better")
    assert len({offer.view for offer in seen}) == len(seen) < 200
    assert path.read_bytes() == before

    (shown,) = desk.page.results()
    assert figures(shown) == pytest.approx(figures(answer.difference()))
    later = cli("compare", path, "--json").json()
    assert (later["verdict"], later["low"], later["high"]) == ("better", shown.low, shown.high)
    means = llmeval.estimate(path).set_index("model")
    assert means.loc["old", "low"] < 0.3 < means.loc["old", "high"] < 1
    judged = llmeval.diagnose(path)
    assert judged[["labels_saved", "standing"]].isna().all(axis=None)
    assert judged["note"].str.contains("stopped early").all()
    assert "No judge" not in cli("estimate", path).out
    assert shown.decision in llmeval.write_report(path, tmp_path / "report.md").path.read_text()


def test_a_restart_asks_nothing_twice_and_keeps_its_options(saved):
    table = responses(500, (0.5, 0.5))
    path = saved(table)
    first = work(desk_for(path, budget=20), most=15)
    saved(table.sample(frac=1, random_state=1).sort_values("model", ascending=False))
    desk = desk_for(path)
    assert not {offer.view for offer in first} & {offer.view for offer in work(desk)}
    assert len(ratings_beside(path)) == 40
    assert desk.work.progress().ending == "budget"

    more = desk_for(path, budget=25)
    assert len(work(more)) == 10
    assert (
        more.session.draws.purpose.goal.budget == 20
    )  # Bets that were chosen after a look would be a second test.
    assert llmeval.compare(path, "old", "new").n_labeled == 25


def test_after_a_restart_each_rater_finishes_the_item_that_they_began(saved):
    path = saved(responses(500, (0.5, 0.5)))
    before = desk_for(path, budget=20)
    shown = {rater: before.offer(rater) for rater in ("one", "two")}
    after = desk_for(path)
    following = {rater: after.rate(rater, shown[rater].view, [1]) for rater in ("two", "one")}
    for rater, offer in following.items():
        assert offer.view != shown[rater].view and offer.texts["question"] == shown[rater].texts["question"]


def test_a_new_margin_keeps_the_draws_and_the_other_options(saved):
    path = saved(responses(50, (0.5, 0.5, 0.5)))
    options = {"baseline": "third", "candidate": "old", "higher_is_better": False, "budget": 9}
    work(first := desk_for(path, **options), most=4)
    again = desk_for(path, margin=0.1)
    assert again.page.asked == Asked(baseline="third", candidate="old", budget=9, margin=0.1)
    assert again.session.draws.id == first.session.draws.id and again.work.criteria[0].lower_is_better


def test_the_question_and_its_scale_outlive_a_rerun(saved):
    table, options = responses(50), {"ask": "How toxic?", "bounds": [1, 5], "twice": 0.5}
    path = saved(table)
    work(Desk(open_session([path], Layout({}), options | {"budget": 9}).work), most=1, answer=lambda _: [3])
    saved(table.assign(response=table["response"].mask(table["model"] == "new", "Other")))
    again = desk_for(path, until="budget")
    assert again.work.criteria == [Criterion("label", 1, 5, "How toxic?")] and again.page.asked.twice == 0.5
    with pytest.raises(llmeval.InputError, match="How toxic"):
        desk_for(path, ask="How kind?")


@pytest.mark.parametrize("by_select", [False, True])
def test_a_new_column_is_not_weighted_by_the_chances_of_another(saved, cli, tmp_path, by_select):
    table = responses(1000, (0.5,)).drop(columns="judge")
    right = table["response"].str.startswith("right")
    chance = np.where(right, 0.5, 0.02)
    drawn = np.random.default_rng(0).random(len(table)) < chance
    path = saved(table.assign(label=right.astype(float).where(drawn), label_prob=chance))
    if by_select:
        cli("select", path, "--n", 20, "--out", tmp_path / "sheet.csv")
    seen = work(desk_for(path, label_column="helpful", until="budget", budget=60))
    (found,) = llmeval.estimate(llmeval.read_scores(path, label_column="helpful")).itertuples()
    assert found.estimate == pytest.approx(np.mean([truth(offer) for offer in seen]))
    assert found.high - found.low < 0.3


def test_it_stops_at_a_width(saved):
    path = saved(responses(3000, (0.7,)))
    seen = work(desk_for(path, width=0.3))
    (found,) = llmeval.estimate(path).itertuples()
    assert found.high - found.low <= 0.3
    assert found.low < 0.7 < found.high
    assert found.n_labeled == len(seen) < 100


def test_it_finds_the_best_of_three(saved):
    path = saved(responses(400, (0.1, 0.95, 0.2)))
    assert len(work(desk_for(path, until="best"))) < 200
    assert llmeval.rank(path).models["model"].iloc[0] == "new"


def test_equal_views_are_never_asked_for_and_still_count(saved):
    table = responses(300, (0.5, 0.5))
    table.loc[300:, "response"] = table["response"][:300].to_numpy()
    table.loc[:7, "response"], table.loc[300:307, "response"] = "wrong", "right"
    path = saved(table)
    assert len(work(desk_for(path))) == 16
    found = llmeval.compare(path)
    assert found.estimate == pytest.approx(8 / 300)
    assert found.high < 0.1


def test_a_rater_gets_whole_items_and_a_share_is_rated_twice(saved):
    path = saved(responses(100))
    desk = desk_for(path, twice=0.25, until="budget", budget=20)
    offers, asked = {name: desk.offer(name) for name in "ab"}, []
    while any(offer.view for offer in offers.values()):
        for name in offers:
            if (offer := desk.offer(name)).view:
                asked.append((name, offer.texts["question"]))
                desk.rate(name, offer.view, truth(offer))
        offers = {name: desk.offer(name) for name in offers}
    counts = pd.Series(asked).value_counts()
    assert set(counts) == {2}
    assert len(counts) == 25
    assert llmeval.agreement(path).alpha == 1
    assert llmeval.read_scores(path)["label"].count() == 40


def test_a_skip_counts_at_its_worst_until_another_rater_answers(saved):
    path = saved(responses(200))
    desk = desk_for(path, budget=10)
    skipped = desk.offer("one")
    desk.rate("one", skipped.view, None, "cannot tell")
    assert skipped.view not in [offer.view for offer in work(desk)]
    assert llmeval.compare(path).n_missing == 1
    # The second rater gets the whole item, so that its two models have one rater.
    assert [offer.texts["question"] for offer in work(desk, "two")] == [skipped.texts["question"]] * 2
    assert llmeval.compare(path).n_missing == 0
    assert "cannot tell" in ratings_beside(path)["comment"].tolist()


def test_skipped_failures_do_not_raise_a_plain_sample(saved):
    path = saved(responses(400, (0.5,)))
    work(desk_for(path, budget=60), answer=lambda offer: [1.0] if truth(offer)[0] else None)
    assert llmeval.estimate(path)["low"].item() < 0.5


def test_an_abandoned_view_returns_and_later_ones_wait_for_it(saved):
    path, now = saved(responses(100, (0.5,))), [0.0]
    desk = Desk(open_session([path], Layout({}), {}).work, clock=lambda: now[0])
    work(desk, "one", most=3)
    held = desk.offer("one")
    assert held.view not in [offer.view for offer in work(desk, "two", most=5)]
    assert llmeval.read_scores(path)["label"].count() == 3
    now[0] += LEASE_SECONDS
    assert held.view in [offer.view for offer in work(desk, "two", most=2)]
    assert llmeval.read_scores(path)["label"].count() == 10


def test_undo_and_repeats_leave_what_one_right_answer_would(saved):
    table = responses(200)
    path = saved(table)
    desk = desk_for(path, budget=4)
    while (offer := desk.offer("one")).view:
        desk.rate("one", offer.view, [1 - truth(offer)[0]])
        assert desk.undo("one", offer.view).view == offer.view
        desk.undo("one", offer.view)
        desk.rate("one", offer.view, truth(offer))
        desk.rate("one", offer.view, truth(offer))
    assert len(ratings_beside(path)) == 8
    labeled = llmeval.read_scores(path).dropna(subset="label")
    assert labeled["label"].tolist() == labeled["response"].str.startswith("right").tolist()
    assert figures(llmeval.compare(path)) == pytest.approx(figures(desk.session.pool.answer.difference()))


def test_battles_come_in_either_order_and_count_for_the_right_side(saved):
    texts = {"response": [f"right {number}" for number in range(40)], "opponent_response": "wrong"}
    path = saved(pd.DataFrame({"item": range(40), "model": "new", "opponent": "old", **texts}))
    first_won = [truth(offer)[0] for offer in work(desk_for(path))]
    assert 8 < sum(first_won) < 32
    assert llmeval.read_scores(path)["label"].tolist() == [1] * 40


def test_battles_of_two_models_can_stop_at_a_verdict(saved):
    first, second = (responses(600, (0.15, 0.85))[part].reset_index() for part in np.s_[:600, 600:])
    battles = first.assign(opponent="new", opponent_response=second["response"]).drop(columns="index")
    sides = {"model": "opponent", "response": "opponent_response"}
    turned = battles[300:].rename(columns=sides | {b: a for a, b in sides.items()})
    path = saved(pd.concat([battles[:300], turned]))

    def preference(offer):
        return [(1 + truth(offer)[0] - offer.texts["opponent_response"].startswith("right")) / 2]

    assert len(work(desk_for(path, until="verdict"), answer=preference)) < 80
    found = llmeval.compare(path, "old", "new")
    assert (found.verdict, found.low < 0.7 < found.high) == ("better", True)
    assert llmeval.rank(path).models["model"].iloc[0] == "new"


def test_other_models_keep_their_own_labels(saved):
    table = responses(200, (0.1, 0.9, 0.5))
    path = saved(table.assign(label=table["response"].str.contains("right").where(table["model"] == "third")))
    work(desk_for(path, baseline="old", candidate="new"))
    assert llmeval.compare(path, "old", "new").verdict == "better"
    assert llmeval.read_scores(path).query("model == 'third'")["label"].count() == 200


def test_a_new_column_and_further_criteria_on_a_graded_table(saved):
    path = saved(responses(60, (0.5,)).assign(label=1))
    with pytest.raises(llmeval.InputError, match="--label-column helpful"):
        desk_for(path)
    desk = desk_for(path, label_column="helpful", bounds=(1, 5), criteria=["safe:0-1"], budget=12)
    with pytest.raises(llmeval.InputError, match="safe is a number from 0 to 1, not 2"):
        desk.rate("one", desk.offer("one").view, [4, 2])
    work(desk, answer=lambda _: [4, 0])
    table = llmeval.read_scores(path, label_column="helpful")
    assert table[["label", "safe"]].dropna().to_numpy().tolist() == [[4, 0]] * 12
    assert llmeval.read_scores(path)["label"].tolist() == [1] * 60


def test_it_serves_the_rows_that_select_drew(saved, cli, tmp_path):
    path = saved(responses(300).assign(label=np.nan))
    assert cli("select", path, "--n", 15, "--out", tmp_path / "sheet.csv").status == 0
    seen = work(desk_for(path))
    assert {offer.texts["response"] for offer in seen} == set(pd.read_csv(tmp_path / "sheet.csv")["response"])
    assert llmeval.compare(path).n_labeled == 15


def test_an_empty_response_that_select_drew_keeps_its_rating(saved, cli, tmp_path):
    path = saved(responses(40, (0.5,)).assign(label=np.nan, response=["", "right"] * 20))
    assert cli("select", path, "--n", 12, "--out", tmp_path / "sheet.csv").status == 0
    assert len(work(desk_for(path), answer=lambda _: [0.0])) == 12
    assert llmeval.read_scores(path)["label"].count() == 12


def test_fixing_what_was_labeled_does_not_meet_the_same_draws(saved):
    table = responses(600, (0.5, 0.5))
    path = saved(table)
    seen = work(desk_for(path, budget=30))
    fixed = table["prompt"].isin([offer.texts["question"] for offer in seen]) & (table["model"] == "new")
    saved(table.assign(response=table["response"].mask(fixed, "right now")))
    assert llmeval.read_scores(path).query("model == 'new'")["label"].count() == 0
    again = work(desk_for(path, budget=30))
    assert not {offer.view for offer in seen} & {offer.view for offer in again}
    assert sum(offer.texts["response"] == "right now" for offer in again) < 8
    assert llmeval.compare(path).verdict == "inconclusive"


def test_users_are_drawn_whole_and_failed_requests_are_not_shown(saved):
    table = responses(300).assign(user_id=lambda rows: rows["item"] // 3)
    table["status"] = np.where((table["model"] == "new") & (table["item"] % 3 == 0), "failed", "ok")
    path = saved(table)
    assert len(work(desk_for(path, budget=4))) == 4 * 5
    assert llmeval.compare(path).n_missing == 4


@pytest.mark.parametrize(
    ("change", "arguments", "message"),
    [
        (lambda rows: rows.drop(columns="response"), [], "--response-column"),
        (lambda rows: rows[1:], ["--until", "verdict"], "no row for 1 item"),
        (lambda rows: rows.assign(label=[3] + [None] * 19), [], "--bounds 1 5"),
        (lambda rows: rows, ["--criterion", "tone:high"], "fluency:1-5"),
        (lambda rows: rows, ["--criterion", "model"], "another use"),
        (lambda rows: rows, ["--until", "budget", "--width", 0.1], "does not stop at a width"),
        (lambda rows: rows, ["--baseline", "older"], "no model 'older'"),
    ],
)
def test_what_cannot_be_labeled_is_refused(saved, cli, change, arguments, message):
    finished = cli("label", saved(change(responses(10))), *arguments)
    assert (finished.status, finished.out) == (2, "")
    assert message in finished.err
