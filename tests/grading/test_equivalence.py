from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmeval.grading.grader import Grader

# Each line is an answer and a reference.
EQUAL = r"""
0.5 | \frac12
-\frac{3}{4} | \frac{-3}{4}
1\frac{12}{13} | \frac{25}{13}
-2\frac{1}{2} | -2.5
0.333333 | \frac13
0.\overline{3} | \frac13
0.1\overline{6} | \frac16
1.414214 | \sqrt2
2^{10} | 1024
2^10 | 1024
1e-3 | 0.001
\binom{5}{2} | 10
5! | 120
2(3) | 6
4\left(\frac12\right) | 2
2\frac{\pi}{3} | \frac{2\pi}{3}
2\sqrt{4} | 4
3\binom{4}{2} | 18
\frac{1}{3^{40}} | 3^{-40}
\frac{\sqrt2}{2} | \frac{1}{\sqrt{2}}
(\sqrt3+1)(\sqrt3-1) | 2
\sqrt{3+2\sqrt2}-1-\sqrt2 | 0
\sqrt[3]{16} | 2\sqrt[3]2
\sqrt[3]{-8} | -2
pi/4 | \frac{\pi}{4}
0.25\pi | \frac\pi4
\log_2 8 | 3
\frac{\cos x}{\sin x} | \cot x
\sin 32^\circ | \cos 58^\circ
(1+i)^2 | 2i
\frac{1}{i} | -i
1 + 2\mathrm{i} | 2i+1
2m+3s | 3s+2m
x²+2x | x(x+2)
ba | ab
x = 5 | 5
5 | x=5
a+b=7 | 7
2x+3 | y = 2x + 3
y = 3+2x | y = 2x + 3
-10x+4y+5z+20=0 | 10x - 4y - 5z - 20 = 0
f(x) = x^2+2 | y = x^2 + 2
x \approx 2.5 | 2.5
[-2,7] | x \in [-2,7]
-2 \le x \le 7 | x \in [-2,7]
x > 3 | (3,\infty)
(3,+\infty) | x>3
3 < x | x > 3
x < -8 \text{ or } x > 8 | (-\infty,-8)\cup (8,\infty)
x \neq 5 | (-\infty,5) \cup (5,\infty)
\mathbb{R} \setminus \{5\} | (-\infty,5) \cup (5,\infty)
f(4) > f(1) > f(2) | f(2) < f(1) < f(4)
\mathbb{R} | (-\infty,\infty)
(12, 102) \cup (2, 12) | (2,12) \cup (12,102)
[0,7) \cup \{-1\} | \{-1\} \cup [0,7)
(0.5, 2) | \left(\frac12,2\right)
(x,y) = (1,2) | (1,2)
x=1, y=2 | (1,2)
(3,4), (1,2) | (1,2), (3,4)
\langle 1,2,3 \rangle | \begin{pmatrix} 1 \\ 2 \\ 3 \end{pmatrix}
\begin{bmatrix} 0.5 & 0 \\ 1 & 2 \end{bmatrix} | \begin{pmatrix} 1/2 & 0 \\ 1 & 2 \end{pmatrix}
[[1, 0], [3, 2]] | \begin{pmatrix} 1 & 0 \\ 3 & 2 \end{pmatrix}
\frac12\begin{pmatrix} 2 \\ 4 \end{pmatrix} | \begin{pmatrix} 1 \\ 2 \end{pmatrix}
\begin{pmatrix}x\\yz\end{pmatrix} | (x, zy)
-5, -2, 7 | 7, -2, \text{ and } -5
6, -6 | \pm 6
x = \pm 6 | -6, 6
\frac{1 \pm \sqrt5}{2} | \frac{1-\sqrt5}{2}, \frac{1+\sqrt5}{2}
\{1\pm\sqrt5,-2\} | -2, 1+\sqrt5, 1-\sqrt5
45, 30, 105 | 30^\circ, 45^\circ, 105^\circ
100, 200 | 200, 100
28 | 28\%
28\% | 28
0.28 | 28\%
50\% | \frac12
15 | 15\mbox{ cm}^2
12 grams | 12 \text{ gm}
8√3 | 8\sqrt{3} \text { square inches}
\frac{270}{7}^\circ | \frac{270}7\text{ degrees}
4210 | 4210_{7}
4210_7 | 4210_{7}
152A | 152A_{11}
1:03 p.m. | \text{1:03 PM}
\frac12 | 1:2
1 to 2 | 1:2
C | \text{(C)}
F, A, C | \text{A,C,F}
east | \text{East}
June 20 | \text{June 20}
\text{seven} | 7
\text{No solution} | \emptyset
12\pi\text{ cubic inches} | 12\pi
\frac{3\pi}{4} | \frac{3}{4}\pi\text{ inches}
\begin{bmatrix} -\dfrac13 \\[4pt] \dfrac23 \end{bmatrix} | \begin{pmatrix} -1/3 \\ 2/3 \end{pmatrix}
\begin{pmatrix}\,6\,\\\,3\,\end{pmatrix} | \begin{pmatrix} 6 \\ 3 \end{pmatrix}
\frac{3}{4}\;\text{(square inches)} | \frac34
5\text{ p.m.} | 5:00\text{ p.m.}
4\quad\text{when }x=2 | 4
x\in\{3,5,7\} | 3, 5, 7
\dfrac{270^\circ}{7} | \frac{270}7\text{ degrees}
x\equiv 3 \pmod{11} | 3
\large\hspace{2mm}5 | 5
\text{Answer: }5 | 5
\text{B. }12 | 12
12 | 12^{\mathrm{th}}\ \text{grade}
"""
UNEQUAL = r"""
12\pi\text{ cm} | 12\pi\text{ inches}
12\pi\text{ cm} | 12
4 \pmod{11} | 4 \pmod{7}
0.33 | \frac13
3.14 | \pi
1.0000001 | 1
0.0000001 | 0.0000002
0.0000001 | 0
10^{-30} | 0
10^{30}+1 | 10^{30}
10^{100}+1 | 10^{100}
\sqrt{2}\cdot10^{-20} | \sqrt{3}\cdot10^{-20}
\frac{x}{3^{40}} | \frac{x}{3^{41}}
100000000000000001 | 100000000000000000
\frac{1}{0} | 1
\frac{2}{0} | \frac{1}{0}
\infty | -\infty
\lvert x \rvert | x
x+y | 2x
x | y
2 | 3x-y=2
y = 5 | x = 5
x+y=1 | x+y=2
x^2 = 4 | x = 2
x > 5 | 5
x \ge 3 | x > 3
x \ge 3 | (3,\infty)
x \neq 5 | 5
(2,1) | (1,2)
2, 1 | (1,2)
(1,2,3) | (1,2)
(1,2) | [1,2]
(1,2) | 1, 2
(1,234) | 1234
x=2, y=1 | x=1, y=2
(1,2) | (1,2)\cup(3,4)
\begin{pmatrix} 1 & 3 \\ 0 & 2 \end{pmatrix} | \begin{pmatrix} 1 & 0 \\ 3 & 2 \end{pmatrix}
2, 9, 4 | 2, 9
5 \text{ or } 6 | 5
5 \text{ or more} | 5
5 \text{ million} | 5
5i | 5
5\text{i} | 5
5x | 5
5 m | 5\text{ cm}
5\pi | 5
2 3 | 6
2 3 | 5
1 + 2 = 4 | 3
66 | 231_5
4:30 | 2:15
4:30 | 4:30\text{ p.m.}
2:1 | 1:2
KAME | \text{MAKE}
\text{odd} | \text{even}
\text{July 20} | \text{June 20}
\text{not even} | \text{even}
C | \text{C,E}
\text{two thirds} | 2
"""


def pairs(table):
    return [line.split(" | ") for line in table.strip().splitlines()]


@pytest.fixture(scope="module")
def grader():
    grader = Grader("math")
    yield grader
    grader.close()
    assert grader.timeouts == 0


def is_right(grader, answer, reference):
    return grader.correct(grader.extract(f"So $\\boxed{{{answer}}}$."), [reference])


@pytest.mark.parametrize(("answer", "reference"), pairs(EQUAL))
def test_equal(grader, answer, reference):
    assert is_right(grader, answer, reference)
    assert grader.same(answer, reference)
    assert grader.same(reference, answer)


@pytest.mark.parametrize(("answer", "reference"), pairs(UNEQUAL))
def test_unequal(grader, answer, reference):
    assert not is_right(grader, answer, reference)


@given(st.fractions(), st.fractions(), st.integers(1, 9))
def test_fractions_are_compared_exactly(grader, a, b, scale):
    written = rf"\dfrac{{{a.numerator * scale}}}{{{a.denominator * scale}}}"
    assert is_right(grader, written, str(a))
    assert is_right(grader, written, str(b)) == (a == b)
    assert not is_right(grader, written, str(a + Fraction(1, 10**40)))
