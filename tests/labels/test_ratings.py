import json
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from llmeval.errors import InputError
from llmeval.labels.folder import Folder
from llmeval.labels.rating import Rating, consensus, current
from llmeval.labels.ratings import ProjectRatings


def opened(path):
    return ProjectRatings(Folder(path / "llmeval-labels"))


def test_every_field_comes_back(tmp_path):
    ratings = [
        Rating(2**64 - 1, "label", "zoë", 0.1 + 0.2, 'a\n"b"\0\u2028', True, False, "answer", 2**63),
        Rating(0, "tone", withdrawn=True),
        Rating(5, "label", "2024-01-01", 1),
    ]
    stamped = opened(tmp_path).add(ratings)
    assert [rating._replace(given=0.0) for rating in stamped] == ratings
    assert opened(tmp_path).read() == stamped


def test_half_a_surrogate_pair_does_not_spoil_the_file(tmp_path):
    opened(tmp_path).add([Rating(1, "label", "ann", 1.0, "cut \ud83d")])
    assert opened(tmp_path).read()[0].comment == "cut ?"


def test_reading_creates_nothing(tmp_path):
    assert opened(tmp_path).read() == []
    assert not list(tmp_path.iterdir())


def test_a_correction_wins_over_a_clock_that_was_ahead(tmp_path):
    first = Rating(1, "label", "ann", 1.0)
    opened(tmp_path).add_as_given([first._replace(given=time.time() + 1e6)])
    store = opened(tmp_path)
    store.add([first._replace(value=0.0)])
    assert consensus(opened(tmp_path).read()) == 0
    store.add([first._replace(withdrawn=True)])
    assert current(opened(tmp_path).read()) == []


def test_equal_lines_count_once(tmp_path):
    ratings = [Rating(1, "label", "ann", 1.0, given=5.0), Rating(2, "label", "ann", None, given=5.0)]
    for _ in range(2):
        opened(tmp_path).add_as_given(ratings)
    assert opened(tmp_path).read() == ratings


def test_a_writer_follows_a_folder_that_git_replaces(tmp_path):
    store, folder = opened(tmp_path), tmp_path / "llmeval-labels"
    store.add([Rating(1, "label", "ann", 1.0)])
    shutil.copytree(folder, tmp_path / "committed")
    store.add([Rating(2, "label", "ann", 1.0)])
    assert len(store.read()) == 2
    shutil.rmtree(folder)
    shutil.copytree(tmp_path / "committed", folder)
    store.add([Rating(3, "label", "ann", 1.0)])
    assert [rating.view for rating in store.read()] == [1, 3]
    assert opened(tmp_path).read() == store.read()
    assert len(store.folder.files("ratings")) == 2


def test_threads_and_writers_lose_nothing(tmp_path):
    stores = [opened(tmp_path), opened(tmp_path)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda view: stores[view % 2].add([Rating(view, "label", "ann", 1.0)]), range(40)))
    assert sorted(rating.view for rating in stores[0].read()) == list(range(40))


def test_a_killed_writer_keeps_what_it_acknowledged(tmp_path):
    script = (
        "import sys, itertools, pathlib; from llmeval.labels.ratings import *\n"
        "store = ProjectRatings(Folder(pathlib.Path(sys.argv[1], 'llmeval-labels')))\n"
        "for view in itertools.count(): store.add([Rating(view, 'label')]); print(view, flush=True)"
    )
    with subprocess.Popen([sys.executable, "-c", script, tmp_path], stdout=subprocess.PIPE) as writer:
        acknowledged = [int(writer.stdout.readline()) for _ in range(20)]
        writer.send_signal(signal.SIGKILL)
        acknowledged += map(int, writer.stdout.read().split())
    assert [rating.view for rating in opened(tmp_path).read()][: len(acknowledged)] == acknowledged


def test_a_file_cut_anywhere_gives_its_whole_lines(tmp_path):
    store = opened(tmp_path)
    stamped = store.add([Rating(view, "label", "ann", 1.0) for view in range(2)])
    (file,) = store.folder.files("ratings")
    text = file.read_bytes()
    for end in range(0, len(text), 3):
        file.write_bytes(text[:end])
        assert opened(tmp_path).read() == stamped[: max(text[:end].count(b"}") - 1, 0)]


def test_line_endings_and_blank_lines_do_not_matter(tmp_path):
    store = opened(tmp_path)
    stamped = store.add([Rating(view, "label", "ann", 1.0) for view in range(3)])
    (file,) = store.folder.files("ratings")
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n\r\n").rstrip())
    assert opened(tmp_path).read() == stamped


@pytest.mark.parametrize(
    "line",
    [
        "<<<<<<< HEAD",
        "[]",
        '{"view": "12", "criterion": "label"}',
        '{"view": "zzzzzzzzzzzzzzzz", "criterion": "label"}',
        '{"view": "0000000000000001"}',
        '{"view": "0000000000000001", "criterion": "label", "value": "yes"}',
        '{"view": "0000000000000001", "criterion": "label", "show": "all"}',
    ],
)
def test_a_damaged_line_is_named(tmp_path, line):
    store = opened(tmp_path)
    store.add([Rating(view, "label", "ann", 1.0) for view in range(5)])
    (file,) = store.folder.files("ratings")
    lines = file.read_text().splitlines()
    file.write_text("\n".join([*lines[:3], line, *lines[3:], ""]))
    with pytest.raises(InputError, match=f"{file.name}, line 4, is damaged"):
        opened(tmp_path).read()


def test_a_later_format_is_refused(tmp_path):
    (tmp_path / "llmeval-labels/ratings").mkdir(parents=True)
    (tmp_path / "llmeval-labels/ratings/new.jsonl").write_text(json.dumps({"format": 2}) + "\n")
    with pytest.raises(InputError, match="Upgrade llmeval"):
        opened(tmp_path).read()


@pytest.mark.parametrize("by_another", [False, True])
def test_a_writer_sees_a_later_time_that_came_between_its_ratings(tmp_path, by_another):
    store, first = opened(tmp_path), Rating(1, "label", "ann", 1.0)
    store.add([first])
    (opened(tmp_path) if by_another else store).add_as_given([first._replace(given=time.time() + 1e6)])
    store.add([Rating(2, "label", "ann", 0.0)])
    store.add([first._replace(value=0.0)])
    assert [rating.value for rating in current(store.read())] == [0, 0]


def test_a_correction_wins_after_the_clock_is_set_back(tmp_path, monkeypatch):
    store, first = opened(tmp_path), Rating(1, "label", "ann", 1.0)
    store.add([first])
    monkeypatch.setattr(time, "time", lambda: 1e9)
    store.add([Rating(2, "label", "ann", 0.0)])
    store.add([first._replace(value=0.0)])
    assert [rating.value for rating in current(store.read())] == [0, 0]
