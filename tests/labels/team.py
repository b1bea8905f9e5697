"""A team that runs models and labels them, and keeps its own book of every rating that was acknowledged."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from random import Random
from statistics import fmean
from typing import NamedTuple

import numpy as np
import pandas as pd

import llmeval
from llmeval.labels.draws import for_question
from llmeval.labels.labeled import read_labeled
from llmeval.labels.rounds import as_drawn
from llmeval.labels.standalone import ratings_table
from llmeval.scores.columns import Layout
from llmeval.scores.formats.files import table_path
from llmeval.scores.schema import SKIPPED
from llmeval.tasks.task import Item, Prompt, Task
from tests.web.serving import Client, Server, ratings_beside
from tests.web.test_sessions import desk_for

ITEMS = tuple(Item(str(number), f"Question {number}?", None) for number in range(40))
RATERS = ("ann", "bob")
# A response names its question, so its text alone tells which view it is.
RESPONSE = re.compile(r"(?:Right|Wrong) on \d+ in style \d+")
# Runs a command that is killed while it waits for its nth write to reach the disk.
DYING = """
import itertools, os, signal, sys
from llmeval.cli.main import main
calls, sync = itertools.count(1), os.fsync
def sync_or_die(file):
    if next(calls) == int(sys.argv[1]):
        os.kill(os.getpid(), signal.SIGKILL)
    sync(file)
os.fsync = sync_or_die
main(sys.argv[2:])
"""


class Subject(NamedTuple):
    response: str
    rater: str
    final: bool = False


class Entry(NamedTuple):
    """A `value` of None is a skip. `turn` puts the entries of two branches in order."""

    value: float | None
    comment: str
    turn: int


@dataclass(frozen=True)
class Sheet:
    """The rater fills in its first `lines`, or all."""

    path: Path
    pair: tuple[str, str]
    rater: str
    lines: int | None = None


@dataclass(frozen=True)
class Verdict:
    """The `figures` of a comparison, and the book's entries for the `responses` that were drawn for it.

    The responses at the end of an open sheet, which nobody has reached, are apart from those in `tail`.
    """

    figures: tuple
    responses: frozenset[str]
    entries: dict[Subject, Entry]
    tail: frozenset[str]


def git(*words):
    identity = ["-c", "user.name=Team", "-c", "user.email=team@example.com", "-c", "commit.gpgsign=false"]
    # A hook that runs the tests would otherwise point these commands at the developer's own repository.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    finished = subprocess.run(["git", *identity, *words], capture_output=True, text=True, env=environment)
    assert finished.returncode == 0, finished.stdout + finished.stderr


def commit():
    git("add", "--all")
    git("commit", "--allow-empty", "--message", "Work")


class Team:
    """Each public method is one thing that a team does. The working directory is its git repository."""

    def __init__(self, seed, cli, outside):
        self.seed, self.random, self.outside, self._cli = seed, Random(seed), outside, cli
        self.numbers, self.diary = count(1), []
        self.tables: dict[str, Path] = {}
        self.book: dict[Subject, Entry] = {}
        self.pairs: list[tuple[str, str]] = []
        self.open_sheets: list[Sheet] = []
        self.merged_sheets: list[Sheet] = []
        self.verdicts: dict[tuple[str, str], Verdict] = {}
        Path("llmeval.toml").write_text('[[check]]\nmetric = "label"\nmargin = 0.1\n')
        git("init", "--initial-branch", "main")
        self._run("m0", Path("runs/m0"))
        self.new_candidate()

    def do(self, *steps):
        """Take one of the steps, and check every promise."""
        step = self.random.choice(steps)
        self.diary.append(step.__name__)
        step()
        self.check()

    def cli(self, *words):
        self.diary.append("  llmeval " + " ".join(map(str, words)))
        finished = self._cli(*words)
        assert finished.status == 0, finished.err
        return finished

    def paths(self, models):
        return [self.tables[model] for model in models]

    # Runs and files

    def new_candidate(self):
        name = f"m{len(self.tables)}"
        self.pairs.append((self.random.choice(list(self.tables)), name))
        self._run(name, Path("runs", name))

    def rerun(self):
        """The same responses come again, perhaps under an edited template and into another folder."""
        model = self.random.choice(list(self.tables))
        folder = self.tables[model]
        if not folder.is_dir() or self.random.random() < 0.5:
            self._remove(folder)
            folder = Path("runs", f"again-{next(self.numbers)}")
        self._run(model, folder, self.random.choice(["{question}", "Be brief. {question}"]))

    def rename_and_sort(self):
        model = self.random.choice(list(self.tables))
        old = self.tables[model]
        file = old / "scores.parquet" if old.is_dir() else old
        rows = pd.read_csv(file) if old.suffix == ".csv" else pd.read_parquet(file)
        rows = rows.sample(frac=1, random_state=self.random.randrange(1000))
        new = Path(self.random.choice([".", "runs"]), f"table-{next(self.numbers)}")
        if self.random.random() < 0.5:
            rows.to_csv(new := new.with_suffix(".csv"), index=False)
        else:
            rows.to_parquet(new := new.with_suffix(".parquet"), index=False)
        self._remove(old)
        self.tables[model] = new

    def _run(self, name, folder, template="{question}"):
        def respond(messages):
            item = re.search(r"\d+", messages[-1]["content"])[0]
            luck = Random(f"{self.seed} {name} {item}")
            is_right = luck.random() < (0.2, 0.9, 0.6)[int(name[1:]) % 3]
            return f"{'Right' if is_right else 'Wrong'} on {item} in style {luck.randrange(3)}"

        def judge(question, response, *_):
            return round(0.3 * response.startswith("Right") + 0.7 * Random(response).random(), 3)

        task = Task("quiz", "test", ITEMS, None, Prompt(template))
        model = llmeval.Model(name, function=respond, version="1")
        llmeval.run(task, model, llmeval.load_judge(judge, name="rough", version="1"), folder)
        self.tables[name] = folder

    @staticmethod
    def _remove(path):
        shutil.rmtree(path) if path.is_dir() else path.unlink()

    # Labeling

    def _begin(self):
        """A pair to label. Drawing for it may change its own verdict, and no other."""
        pair = self.random.choice([*self.pairs, self.pairs[-1]])
        self.verdicts.pop(pair, None)
        return pair

    def _opinion(self, response, rater):
        """What the rater said before, or else the truth with a slip now and then."""
        said = self.book.get(Subject(response, rater))
        if said and said.value is not None:
            return said.value
        slips = Random(f"{self.seed} {response} {rater}").random() < 0.15
        return float(response.startswith("Right") != slips)

    def _ask(self, response, rater):
        assert Subject(response, rater) not in self.book, f"{rater!r} is asked twice about {response!r}"

    def _note(self, subject, value, comment=""):
        self.book[subject] = Entry(value, comment, next(self.numbers))

    def page(self):
        """One or two raters answer, comment, skip and take answers back."""
        pair = self._begin()
        self.diary.append(f"  on the page for {pair}")
        desk = desk_for(*map(table_path, self.paths(pair)), baseline=pair[0], candidate=pair[1])
        raters = self.random.sample(RATERS, self.random.choice([1, 1, 2]))
        for _ in range(self.random.choice([0, 3, 10, 25])):
            rater, luck = self.random.choice(raters), self.random.random()
            if (offer := desk.offer(rater)).view is None:
                continue
            self._ask(response := offer.texts["response"], rater)
            value, comment = self._opinion(response, rater), "Unsure, 不确定" if luck > 0.9 else ""
            if luck < 0.1:
                desk.rate(rater, offer.view, [1 - value])
                assert desk.undo(rater, offer.view).view == offer.view
            value = None if 0.1 <= luck < 0.15 else value
            desk.rate(rater, offer.view, None if value is None else [value], comment)
            self._note(Subject(response, rater), value, comment)

    def killed_page(self):
        """A real server gets `kill -9` while an answer is on its way."""
        pair, rater = self._begin(), self.random.choice(RATERS)
        with Server("label", *self.paths(pair), "--baseline", pair[0], "--candidate", pair[1]) as server:
            assert server.address.startswith(f"http://127.0.0.1:{server.port}/")
            client = Client(server.port, "rater")
            offer, answers = client.ok("/page/next", {"rater": rater}), self.random.randrange(8)
            for number in range(answers + 1):
                if offer["view"] is None:
                    break
                self._ask(response := RESPONSE.search(offer["html"])[0], rater)
                value = self._opinion(response, rater)
                answer = {"rater": rater, "view": offer["view"], "values": [value]}
                if number < answers:
                    offer = client.ok("/page/rate", answer)
                else:
                    client.connection.request("POST", "/page/rate", json.dumps(answer), client.headers)
                    time.sleep(self.random.choice([0, 0.003, 0.03]))
                    server.kill()
                    if Subject(response, rater) not in self._exported():
                        break  # It was never acknowledged, so it may be there or not.
                self._note(Subject(response, rater), value)
            client.connection.close()

    def send_sheet(self, sizes=(4, 10)):
        pair, rater = self._begin(), self.random.choice([*RATERS, ""])
        sheet = Sheet(self.outside / f"sheet-{next(self.numbers)}.csv", pair, rater)
        options = ["--baseline", pair[0], "--candidate", pair[1], "--n", self.random.choice(sizes)]
        if rater:
            options += ["--rater", rater]
        self.diary.append(f"  select {options} into {sheet.path.name}")
        finished = self._cli("select", *self.paths(pair), "--out", sheet.path, *options)
        if finished.status:
            assert re.search("labeled on the page|Every|every", finished.err), finished.err
            self.diary.append(f"  refused: {finished.err}")
        elif sheet.path.exists() and len(responses := pd.read_csv(sheet.path).get("response", [])):
            assert responses.is_unique
            for response in responses:
                # A sheet may pass on what the rater has only skipped.
                if self.book.get(Subject(response, rater), Entry(None, "", 0)).value is not None:
                    self._ask(response, rater)
            self.open_sheets.append(sheet)

    def return_sheet(self, killed=False):
        if not self.open_sheets:
            self.send_sheet()
        if self.open_sheets:
            sheet = self.open_sheets.pop(self.random.randrange(len(self.open_sheets)))
            self.verdicts.pop(sheet.pair, None)
            self._merge(sheet, killed=killed)
            self.merged_sheets.append(sheet)

    def stop_early(self):
        """The top third of a long sheet comes back, and the team turns to another candidate."""
        self.new_candidate()
        waiting = len(self.open_sheets)
        self.send_sheet(sizes=[25])
        for sheet in self.open_sheets[waiting:]:
            self._merge(top := replace(sheet, lines=len(pd.read_csv(sheet.path)) // 3 + 1))
            self.merged_sheets.append(top)
        self.check()
        self.new_candidate()
        self.page()

    def killed_merge(self):
        self.return_sheet(killed=True)

    def merge_again(self):
        if self.merged_sheets:
            self._merge(self.random.choice(self.merged_sheets))

    def correct(self):
        if self.merged_sheets:
            self._merge(self.random.choice(self.merged_sheets), corrects=True)

    def _merge(self, sheet, corrects=False, killed=False):
        rows = pd.read_csv(sheet.path)[: sheet.lines].sample(frac=1, random_state=self.random.randrange(1000))
        rows["label"] = [self._opinion(response, sheet.rater) for response in rows["response"]]
        options = ["--rater", sheet.rater] if sheet.rater else []
        if corrects:
            settled = {subject.response for subject in self.book if subject.final}
            own = {subject.response for subject in self.book if subject.rater == sheet.rater}
            rows = rows[rows["response"].isin(own - settled)].head(1)
            rows, options = rows.assign(label=1 - rows["label"]), [*options, "--replace"]
        rows.to_csv(filled := self.outside / "filled.csv", index=False)
        words = ["add-labels", *self.paths(sheet.pair), filled, *options]
        self.diary.append(f"  {sheet.path.name} comes back with {len(rows)} lines")
        if killed:
            dying = [sys.executable, "-c", DYING, str(self.random.choice([1, 2])), *map(str, words)]
            assert subprocess.run(dying, capture_output=True).returncode in (0, -signal.SIGKILL)
        self.cli(*words)
        for response, value in zip(rows["response"], rows["label"], strict=True):
            subject = Subject(response, sheet.rater)
            if subject not in self.book or self.book[subject].value != value:
                self._note(subject, value)

    def adjudicate(self):
        disputed = {response for response, values in self._values().items() if len(set(values)) > 1}
        if not disputed:
            return
        sheet, paths = self.outside / f"disputed-{next(self.numbers)}.csv", self.tables.values()
        self.cli("agreement", *paths, "--out", sheet)
        rows = pd.read_csv(sheet)
        assert sorted(rows["response"]) == sorted(disputed)
        rows.assign(label=rows["response"].str.startswith("Right").astype(int)).to_csv(sheet, index=False)
        self.cli("add-labels", *paths, sheet, "--rater", "lead")
        for response in disputed:
            self._note(Subject(response, "lead", final=True), float(response.startswith("Right")))

    def two_branches(self):
        """Both label without seeing the other's work, and git merges them."""
        commit()
        book, verdicts, sheets = dict(self.book), dict(self.verdicts), (self.open_sheets, self.merged_sheets)
        self.open_sheets, self.merged_sheets = [], list(self.merged_sheets)
        git("switch", "--create", branch := f"side-{next(self.numbers)}")
        self._label_on_branch()
        theirs, their_verdicts = self.book, self.verdicts
        their_sheets = self.open_sheets, self.merged_sheets[len(sheets[1]) :]

        git("switch", "main")
        self.book, self.verdicts, (self.open_sheets, self.merged_sheets) = book, dict(verdicts), sheets
        self._label_on_branch()

        git("merge", "--no-edit", branch)
        self.diary.append("  merged")
        self.book = dict(sorted([*self.book.items(), *theirs.items()], key=lambda pair: pair[1].turn))
        self.open_sheets += their_sheets[0]
        self.merged_sheets += their_sheets[1]
        # A verdict that only one branch has worked on is that branch's.
        ours, self.verdicts = self.verdicts, {}
        for pair in self.pairs:
            sides = [side.get(pair) for side in (ours, their_verdicts)]
            changed = [side for side in sides if side is not verdicts.get(pair)] or sides[:1]
            if len(changed) == 1 and changed[0]:
                self.verdicts[pair] = changed[0]

    def _label_on_branch(self):
        self.diary.append("  on a branch:")
        self.do(self.page, self.return_sheet)
        self.do(self.page, self.return_sheet, self.correct)
        commit()

    # The promises

    def _values(self):
        """By response, the values whose mean is its label."""
        values = {}
        for subject, entry in self.book.items():
            if entry.value is not None and not subject.final:
                values.setdefault(subject.response, []).append(entry.value)
        return values | {
            subject.response: [entry.value] for subject, entry in self.book.items() if subject.final
        }

    def _read(self):
        return read_labeled([table_path(path) for path in self.tables.values()], Layout({}))

    def _exported(self, read=None):
        """By subject, the value and comment that `export --ratings` writes."""
        read = read or self._read()
        rows = ratings_table(read.joined, read.label).to_dict("records")
        found = {
            Subject(row["response"], row["rater"], row["final"]): (
                None if np.isnan(row["value"]) else row["value"],
                row["comment"],
            )
            for row in rows
        }
        assert len(found) == len(rows), "a rating is doubled"
        return found

    def check(self):
        read = self._read()
        assert self._exported(read) == {subject: entry[:2] for subject, entry in self.book.items()}
        assert len(ratings_beside(self.tables["m0"])) == len(self.book)
        table = read.joined.table.reindex(columns=["response", "label", "known_label"])
        labels = {response: fmean(values) for response, values in self._values().items()}
        np.testing.assert_allclose(table["label"].fillna(table["known_label"]), table["response"].map(labels))

        for pair in self.pairs:
            before, now = self.verdicts.get(pair), self._verdict(pair, read)
            if before and before.entries == self._entries(before.responses) and not self._is_finished(before):
                assert now and now.figures == before.figures, (
                    f"{pair}: {before.figures} became {now and now.figures}"
                )
            else:
                self.verdicts[pair] = now

    def _is_finished(self, verdict):
        """Whether other draws have left no blank on the sheet that the verdict had only a part of."""
        return verdict.tail and verdict.tail <= self._values().keys()

    def _entries(self, responses):
        return {subject: entry for subject, entry in self.book.items() if subject.response in responses}

    def _verdict(self, pair, read):
        table = llmeval.read_scores(self.paths(pair))
        try:
            found = llmeval.compare(table, *pair)
        except llmeval.InputError as error:
            assert re.search("no labels|labeled", str(error)), error
            return None
        if not found.n_labeled:
            return None
        rows = for_question(table, pair, "label")
        on_sheet, reached = rows["response"][rows.get("draw_order", 0 * rows["label"]) > 0], as_drawn(rows)[0]
        reached = reached[reached["label"].notna() | reached.get(SKIPPED, False)]
        drawn = rows["item"].isin(reached["item"])
        # The page has drawn some items that nobody has answered yet.
        for fitted in read.fitted:
            if tuple(fitted.fit.names) == pair:
                units = [entry["unit"] for entry in fitted.draws.drawn]
                waiting = read.table["item"].take(fitted.fit.rows[np.isin(fitted.draws.frame.unit, units)])
                drawn |= rows["item"].isin(waiting)
        responses = frozenset(rows["response"][rows["item"].isin(rows["item"][drawn])])
        numbers = (f"{number:z.9f}" for number in (found.estimate, found.low, found.high))
        figures = (found.verdict, found.n_labeled, *numbers)
        return Verdict(figures, responses, self._entries(responses), frozenset(on_sheet) - responses)
