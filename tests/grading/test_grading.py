import gzip
import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmeval import InputError, grade, load_task
from llmeval.grading.equivalence import symbolic
from llmeval.grading.grader import GRADERS, Grader

CASES = [
    json.loads(line)
    for line in (Path(__file__).parent / "grading_cases.jsonl").read_text("utf-8").splitlines()
]
TOWER = "9^{9^{9^{9}}}"
OPTIONS = ("A)14", "B)21", "C)14.0", "D)35", "E)None of these")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's signals and /proc")


@pytest.fixture(scope="module")
def math():
    grader = Grader("math")
    yield grader
    grader.close()


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['task']}-{case['kind']}")
def test_reported_faults(case, monkeypatch):
    monkeypatch.setattr(symbolic, "CPU_SECONDS", 1.0)
    assert grade(case["task"], case["response"], case["reference"], case.get("options")) == case["correct"]


@pytest.mark.parametrize(
    ("name", "responses", "wrongly_recorded"),
    [("gsm8k", "gsm8k", {}), ("math", "math_samples", {3881: 8, 3661: 1})],
)
def test_recorded_verdicts(data_dir, name, responses, wrongly_recorded):
    task = load_task(name, data=data_dir / "tasks" / f"{name}_test.jsonl")
    grader, differing = Grader(task.grader), {}
    with gzip.open(data_dir / "responses" / f"{responses}.jsonl.gz") as file:
        for row in map(json.loads, file):
            if (
                grader.correct(grader.extract(row["response"]), task.items[row["item"]].references)
                != row["recorded_correct"]
            ):
                differing[row["item"]] = differing.get(row["item"], 0) + 1
    grader.close()
    assert differing == wrongly_recorded


def test_a_reference_may_be_a_solution_a_number_or_an_option_text():
    assert grade("gsm8k", "It is 1350.", "2 * 675 = 1350\n#### 1,350")
    assert grade("number", "It is 18.", 18.0)
    assert grade("math", "It is 0.5.", r"Half: $\boxed{\frac12}$.")
    assert grade("choice", "Answer: B", "21", OPTIONS)
    assert grade("choice", "Answer: B", "b")
    assert grade("text", "Answer: the Eiffel tower.", "Eiffel Tower")
    assert not grade("text", "Answer: C++", "C")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("gsm9k", "1", "1"), "no task 'gsm9k'"),
        (("gsm8k", None, "1"), "must be text"),
        (("gsm8k", "1", None), "reference is empty"),
        (("gsm8k", "1", float("nan")), "reference is empty"),
        (("aqua_rat", "A", "F", OPTIONS), "names no option"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(InputError, match=message):
        grade(*arguments)


def test_letters_before_one_value_are_one_answer():
    grader = Grader("choice")
    assert grader.same("A", "C", OPTIONS)
    assert not grader.same("A", "B", OPTIONS)
    assert not grader.same("A", "C")
    assert grader.correct(grader.extract("The answer is A or C.", OPTIONS), ["C"], OPTIONS)


def test_no_answer_is_wrong(math):
    assert not math.correct(None, ["1"])


def test_plain_numbers_start_no_worker(monkeypatch):
    monkeypatch.setattr(subprocess, "Popen", None)
    grader = Grader("math")
    assert grader.same(r"\frac{3}{8}", "0.375")
    assert not grader.same(r"\frac{3}{8}", "0.38")


@pytest.mark.parametrize(
    ("first", "second"), [(r"2\sqrt3", "3.47"), ("-2^2", "4"), ("x+y", "2x"), ("1+i", "1-i"), (r"\pi/4", "1")]
)
def test_expressions_of_different_value_differ(math, first, second):
    assert not math.same(first, second)


def test_a_timeout_is_counted_and_other_threads_carry_on(math, monkeypatch):
    monkeypatch.setattr(symbolic, "CPU_SECONDS", 1.0)
    pairs = [
        (TOWER, "1"),
        *((rf"\sqrt{{{2 * n * n}}}", rf"{n}\sqrt2") for n in range(2, 9)),
        (r"\log_2 8", "4"),
    ]
    before = math.timeouts
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(lambda pair: math.same(*pair), pairs)) == [False, *[True] * 7, False]
    assert math.timeouts == before + 1


@linux_only
def test_time_spent_waiting_for_the_processor_is_no_timeout(math, monkeypatch):
    assert math.same(r"\sqrt{12}", r"2\sqrt3")
    monkeypatch.setattr(symbolic, "CPU_SECONDS", 0.5)
    worker = math._worker._process
    with ThreadPoolExecutor(1) as threads:
        worker.send_signal(signal.SIGSTOP)
        verdict = threads.submit(math.same, r"\sqrt{27}", r"3\sqrt3")
        time.sleep(1)
        worker.send_signal(signal.SIGCONT)
        assert verdict.result()


@linux_only
def test_a_busy_worker_dies_with_a_script_that_has_no_main_guard(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import os, threading\n"
        "from llmeval.grading import grader as grading; from llmeval.grading.equivalence import symbolic\n"
        "symbolic.CPU_SECONDS = 600\n"
        "grader = grading.Grader('math')\n"
        "print(grader.same('2^{10}', '1024'), grader._worker._process.pid, flush=True)\n"
        "threading.Timer(0.5, os.kill, (os.getpid(), 9)).start()\n"
        f"grader.same({TOWER!r}, '1')\n"
    )
    verdict, pid = subprocess.run([sys.executable, script], capture_output=True, text=True).stdout.split()
    assert verdict == "True"
    for _ in range(300):
        try:
            if Path(f"/proc/{pid}/stat").read_text().split()[2] == "Z":
                return
        except (FileNotFoundError, ProcessLookupError):
            return
        time.sleep(0.1)
    os.kill(int(pid), signal.SIGKILL)
    pytest.fail("the worker outlived its parent")


def test_code_in_a_response_is_not_run(math, tmp_path):
    target = tmp_path / "ran"
    code = f"open({str(target)!r},'w')"
    for answer in (
        code,
        f"2+{code}",
        rf"\text{{{code}}}+1",
        rf"\operatorname{{{code}}}(2)",
        rf"\variable{{{code}}}",
    ):
        assert not math._worker.equal(answer, "2", 0)
        assert not math.correct(math.extract(rf"\boxed{{{answer}}}"), ["2"])
    assert not target.exists()


@pytest.mark.parametrize(
    "unit", ["{", "9", "(", "$", "*", " ", r"\boxed{", '"answer": "', "<think>", "Answer: "]
)
def test_a_megabyte_of_one_thing_is_no_answer(unit):
    for name in ("number", "choice"):
        assert Grader(name).extract(unit * (10**6 // len(unit)), OPTIONS) is None


PIECES = [
    *[
        r"\boxed{",
        r"}",
        r"{",
        r"(",
        r")",
        r"[",
        r"]",
        r"$",
        r"\frac",
        r"\sqrt",
        r"\text{",
        r"\pm",
        r"^",
        r"_",
        r"=",
        r"<",
        r",",
        r".",
        r"/",
        r"%",
        r"**",
        r"0",
        r"1",
        r"12",
        r"x",
        r"A",
        r"B",
        r"or",
        r":",
        r"«",
        r"²",
    ],
    " ",
    "\n",
    "Answer: ",
]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=2), max_size=15).map("".join))
def test_any_text_is_graded_and_its_answer_equals_itself(text):
    for name in GRADERS:
        grader = Grader(name)
        grader._equivalence = type(grader._equivalence)(lambda *_: False)
        answer = grader.extract(text, OPTIONS)
        assert answer is None or grader.same(answer, answer, OPTIONS)
        assert grader.same(text, "1") == grader.same("1", text)
