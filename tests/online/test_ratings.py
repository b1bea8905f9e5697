import pytest

from llmeval import ABTest, InputError
from tests.online.test_experiment import answers, started, traffic


@pytest.fixture
def ab():
    ab = started(traffic(100).assign(prompt="Why?", response=[f"Because of {n}." for n in range(200)]))
    ab.request(10)
    return ab


def labels_of(ab):
    return ab.table(every_row=True)["label"].dropna().tolist()


def test_ratings_are_averaged_changed_and_taken_back(ab):
    first, second = ab.queue("ann", 2)
    assert list(first.texts) == ["prompt", "response"] and first.item == second.item
    for label, rater in ((1, "ann"), (1, "ann"), (0, "bob")):
        ab.rate(first.id, label, rater)
    assert labels_of(ab) == [0.5] and ab.queue("cy")[0] == second
    ab.rate(first.id, 0, "ann")
    assert labels_of(ab) == [0] and ab.replay().status().pending == 10
    assert (ab.undo("ann"), labels_of(ab)) == (first, [0.5])
    assert (ab.undo("ann"), labels_of(ab)) == (first, [0])
    assert (ab.undo("ann"), ab.undo("bob"), labels_of(ab), ab.queue()[0]) == (None, first, [], first)
    for id, label in ((first.id, 2), (first.id, "1"), (10**6, 1), (10**30, 1)):
        with pytest.raises(InputError):
            ab.rate(id, label)


def test_a_skipped_request_goes_to_someone_else_and_cannot_be_written_off(ab):
    first = ab.queue()[0]
    ab.skip(first.id, "ann", "Not my field.")
    assert ab.table(every_row=True)["label_comment"].dropna().tolist() == ["Not my field."]
    assert first not in ab.queue("ann") and ab.queue("bob")[0] == first
    assert (ab.write_off(ab.pending()), ab.write_off(), ab.status().pending) == (18, 0, 1)
    assert ab.undo("ann") == first == ab.queue("ann")[0]


def test_no_place_in_the_queue_gives_the_model_away(ab):
    assert {request.model for request in ab.queue()[::2]} == {"old", "new"}


def test_a_lost_sheet_and_an_untouched_tail_cost_nothing_once_written_off():
    rows = traffic(accuracy=(0.4, 0.8))
    ab = started(rows)
    lost = ab.request(60)
    ab.label(answers(ab.request(120), rows).drop(index=[4, 5])[:198])
    assert ab.status().verdict == "inconclusive"
    assert ab.write_off() == 2 * (60 + 20)
    status = ab.status()
    assert (status.verdict, status.pending, status.written_off) == ("better", 1, 80)
    ab.label(lost.assign(label=0))
    assert (ab.status().low, ab.status().unrequested_labels) == (status.low, 120)
    assert ab.replay().status() == ab.status()


def test_a_rater_column_gives_the_mean(ab):
    todo = ab.pending()
    ab.label([todo.assign(label=1, rater="ann"), todo.assign(label=0, rater="bob")])
    assert labels_of(ab) == [0.5] * 20 and ab.status().corrections_for_baseline == 0
    ab.label(todo.assign(label=1), correct=True)
    assert labels_of(ab) == [1] * 20 and ab.status().corrections_for_baseline == 10


def test_dicts_and_tables_store_the_same_rows():
    rows = traffic(30).drop(columns="label").assign(task="t", response="é/\n", user_id=7, judge_why="Fine.")
    first, second = ABTest("old", "new"), ABTest("old", "new")
    first.add(rows)
    assert [second.add([row]) for row in rows.to_dict("records")] == [1] * 60
    assert second.add(rows) == first.add(rows.to_dict("records")) == first.add([]) == 0
    assert first.table(every_row=True).equals(second.table(every_row=True))


@pytest.mark.parametrize(
    "wrong",
    [
        *({"item": item} for item in (None, " ", 1.5, True, "\ud800")),
        *({"judge": score} for score in ("high", float("inf"), 10**400, [1])),
        *({"model": "newer"}, {"label": 1}, {"response": "\ud800"}, {"cost": float("nan")}, {"user": {}}),
    ],
    ids=lambda fields: ascii(fields)[:30],
)
def test_a_bad_dict_is_refused_by_row_and_field(wrong):
    ab, good = ABTest("old", "new"), {"item": 1, "model": "old", "judge": 1, "prompt": "Why?"}
    with pytest.raises(InputError, match=f"Row 2, field '{next(iter(wrong))}'"):
        ab.add([good, good | {"item": 2} | wrong])
    assert ab.add([good]) == 1


@pytest.mark.parametrize("cell", ["Plain.", 'a},{"b', "ends in },{", [{"role": "user"}, {"role": "tool"}]])
def test_a_cell_that_looks_like_the_end_of_a_row_stays_whole(cell):
    ab = started(traffic(2).assign(note=[cell, "x", cell, "y"], more=1))
    assert ab.table(every_row=True)["note"].tolist() == [cell, "x", cell, "y"]
