import pytest

from llmeval.grading.equivalence.floats import clearly_differ
from llmeval.grading.equivalence.latex import normalize


@pytest.mark.parametrize(
    ("first", "second"), [(r"2\sqrt3", "3.47"), ("-2^2", "4"), ("x+y", "2x"), ("1+i", "1-i"), (r"\pi/4", "1")]
)
def test_clear_differences(first, second):
    assert clearly_differ(normalize(first), normalize(second))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("(10^{30}+1)-10^{30}", "1"),
        (r"\frac{1}{\sqrt{10^{14}+1}-10^7}", r"\sqrt{10^{14}+1}+10^7"),
        (r"1+2\frac12", "3.5"),
        ("1/2x", r"\frac{1}{2x}"),
        ("(-8)^{1/3}", "-2"),
        ("9^{9^{9^9}}", "1"),
        (r"\sin x", "1"),
        ("1/0", "1"),
        ("(1", "2"),
    ],
)
def test_rounding_and_doubtful_notation_decide_nothing(first, second):
    assert not clearly_differ(normalize(first), normalize(second))
