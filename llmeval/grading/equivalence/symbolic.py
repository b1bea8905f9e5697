"""Ask a worker process whether two expressions are equal."""

import json
import os
import subprocess
import sys
import threading
import weakref
from contextlib import suppress
from pathlib import Path

# Real comparisons take milliseconds. One that takes this long, such as a tower of powers, will not end.
CPU_SECONDS = 5.0


class Worker:
    """A process that compares expressions.

    It starts on the first question, and again after one that it could not finish.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._owner = os.getpid()
        self._verdicts: dict[tuple[str, str, float], bool | None] = {}

    def equal(self, answer: str, reference: str, tolerance: float) -> bool:
        """Whether the expressions are equal.

        Raises TimeoutError if that takes more than its share of CPU time or memory.
        """
        if self._owner != os.getpid():  # After a fork, the lock and the process are the parent's.
            self._lock, self._process, self._owner = threading.Lock(), None, os.getpid()
        question = (answer, reference, tolerance)
        with self._lock:
            if question not in self._verdicts:
                self._verdicts[question] = self._ask(json.dumps([*question, CPU_SECONDS]))
            verdict = self._verdicts[question]
        if verdict is None:
            raise TimeoutError
        return verdict

    def close(self) -> None:
        with self._lock:
            self._discard()

    def _ask(self, question: str) -> bool | None:
        reply = b""
        try:
            if self._process is None or self._process.poll() is not None:
                self._start()
            assert self._process and self._process.stdin and self._process.stdout
            with suppress(BrokenPipeError):
                self._process.stdin.write(f"{question}\n".encode())
                self._process.stdin.flush()
            # No clock runs here: the worker ends itself, by CPU time, which a busy machine does not use up.
            reply = self._process.stdout.readline()
        finally:
            if not reply:  # Also on an interrupt, or the late reply would answer the next question.
                self._discard()
        return bool(json.loads(reply)) if reply else None

    def _start(self) -> None:
        self._discard()
        self._process = process = subprocess.Popen(
            [sys.executable, "-P", str(Path(__file__).with_name("worker.py"))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(str(path) for path in sys.path if path)},
            start_new_session=True,
        )
        self._stop = weakref.finalize(self, _stop, process, self._owner)
        assert process.stdout and process.stderr
        if not any(line.strip() == b"ready" for line in process.stdout):
            cause = process.stderr.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise RuntimeError(f"The process that runs math-verify did not start: {cause}")

    def _discard(self) -> None:
        if self._process is not None:
            self._stop()
            self._process = None


def _stop(process: "subprocess.Popen[bytes]", owner: int) -> None:
    if owner == os.getpid():
        with suppress(BrokenPipeError), process:
            process.kill()
