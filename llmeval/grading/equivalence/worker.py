"""The process that compares expressions. It reads a JSON line, writes a verdict, and may be killed.

It runs as a script, so it needs nothing of the parent's `__main__`.
"""

import faulthandler
import json
import logging
import os
import re
import signal
import sys
from contextlib import suppress
from functools import lru_cache
from typing import Any

import sympy
from math_verify import LatexExtractionConfig, LatexNormalizationConfig, parse, verify
from sympy.parsing import sympy_parser

# Room for SymPy many times over, but not for a number that would fill the machine.
MEMORY_BYTES = 2 << 30
# Twice what a float holds, so that cancellation in a sum leaves enough digits to compare.
DIGITS = 30
# A gap with no digit among so many counts as zero.
MAX_DIGITS = 1000
# Units are gone already, and math-verify would take the variables m, s and t for more of them.
LATEX = LatexExtractionConfig(
    boxed_match_priority=0,
    normalization_config=LatexNormalizationConfig(units=False, malformed_operators=True, nits=True),
)


def read_literal(text: str, *_: object, **__: object) -> Any:
    """Stands in for SymPy's parser, which gives any string to `eval`. Decimals become exact, too."""
    if re.fullmatch(r"-?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", text):
        return sympy.Rational(text)
    raise ValueError("only numbers are read from text")


@lru_cache(maxsize=1024)
def expression(latex: str) -> Any:
    # The parser would take 2(3) for a mixed number, 2 + 3.
    latex = re.sub(r"(?<=[\d)]) ?(?=\(|\\binom)", "*", latex)
    found = parse(f"$\\boxed{{{latex}}}$", [LATEX], "no_fallback", "first_match", parsing_timeout=None)
    return found[0] if found else None


def values_agree(first: Any, second: Any, tolerance: float) -> bool | None:
    """Compare at a few points, however small the gap. None if either side has no finite value there."""
    symbols = first.free_symbols | second.free_symbols
    names = sorted({symbol.name for symbol in symbols} - {"i"})
    for point in (sympy.Rational(37, 101), sympy.Rational(-173, 71), sympy.Rational(419, 83)):
        values = {name: point * sympy.Rational(k * k + 7, k + 8) for k, name in enumerate(names)}
        at = {symbol: values.get(symbol.name, sympy.I) for symbol in symbols}
        exact = [side.xreplace(at).doit() for side in (first, second)]
        a, b = (side.evalf(DIGITS) for side in exact)
        if not (a.is_number and b.is_number and a.is_finite and b.is_finite):
            return None
        # Outside the real domain, the rules of roots and logarithms that a solver uses do not hold.
        if point < 0 and not (a.is_real and b.is_real):
            continue
        if abs(a - b) > max(tolerance, (1 + abs(a)) / 10 ** (DIGITS - 5)):
            return False
        # What is left may be tiny and real, or a zero in which no digit can be found.
        with suppress(sympy.PrecisionExhausted):
            if abs((exact[0] - exact[1]).evalf(5, maxn=MAX_DIGITS, strict=True)) > tolerance:
                return False
        if not names:
            break
    return True


def equivalent(answer: str, reference: str, tolerance: float) -> bool:
    first, second = expression(answer), expression(reference)
    if first is None or second is None:
        return False
    if all(isinstance(side, sympy.Expr) and not side.is_Matrix for side in (first, second)):
        # math-verify rounds, and so takes any two tiny numbers for equal.
        with suppress(TypeError, ValueError, AttributeError):
            if (agree := values_agree(first, second, tolerance)) is not None:
                return agree
    return bool(verify(second, first, allow_set_relation_comp=True, timeout_seconds=None))


def die_after(seconds: float) -> None:
    """End this process after so much CPU time, even inside one long multiplication. Zero cancels."""
    if sys.platform != "win32":
        signal.setitimer(signal.ITIMER_PROF, seconds)
    elif seconds:
        faulthandler.dump_traceback_later(4 * seconds, exit=True)
    else:
        faulthandler.cancel_dump_traceback_later()


def confine() -> None:
    lifeline = os.dup(2)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    if sys.platform == "win32":
        return
    import fcntl
    import resource

    fatal = {signal.SIGPROF, signal.SIGIO}
    for number in fatal:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, fatal)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    # Nothing more is written to this pipe, so its only event is the parent's death, which raises SIGIO.
    with suppress(OSError):
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def serve() -> None:
    logging.disable()
    sympy_parser.parse_expr = read_literal
    replies, sys.stdout = sys.stdout, sys.stderr
    # The parser builds its tables on first use, which must not count against a comparison.
    if not equivalent(r"\frac{2x}{\sqrt{4}}", "x", 0):
        sys.exit("math-verify cannot parse LaTeX")
    confine()
    print("ready", file=replies, flush=True)
    for line in sys.stdin:
        answer, reference, tolerance, seconds = json.loads(line)
        die_after(seconds)
        try:
            verdict = equivalent(answer, reference, tolerance)
        except MemoryError:
            return
        except Exception:  # SymPy raises every kind of error on nonsense, which equals nothing.
            verdict = False
        die_after(0)
        print(json.dumps(verdict), file=replies, flush=True)


if __name__ == "__main__":
    serve()
