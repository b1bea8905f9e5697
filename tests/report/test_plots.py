import io
import math
import unicodedata
import warnings

import numpy as np
import pytest
from matplotlib.figure import Figure

import llmeval
from llmeval import InputError
from llmeval.report import plots
from llmeval.report.figures import Units
from llmeval.report.lettering import told_apart


@pytest.fixture
def ax():
    return Figure(layout="constrained").subplots()


def lines_of(ax):
    return {line.get_label(): line for line in ax.lines}


def test_estimates_match_their_models_whatever_the_order(two, ax):
    found, alone = llmeval.estimate(two), llmeval.estimate(two, method="labeled-only")
    assert plots.plot_estimates(found[::-1], alone, llmeval.diagnose(two), ax) is ax
    lines, means = lines_of(ax), two.groupby("model")[["label", "judge"]].mean()[::-1]
    assert [text.get_text() for text in ax.texts] == means.index.tolist()
    np.testing.assert_allclose(lines["Labels + judge"].get_xdata(), found["estimate"][::-1])
    np.testing.assert_allclose(lines["Labels alone"].get_xdata(), means["label"])
    np.testing.assert_allclose(lines["Raw judge"].get_xdata(), means["judge"])
    np.testing.assert_allclose(
        np.array(ax.collections[0].get_segments())[:, :, 0], found[["low", "high"]][::-1]
    )
    assert len({lines[name].get_marker() for name in ("Labels + judge", "Labels alone", "Raw judge")}) == 3


def test_a_judge_on_another_scale_is_kept_off_the_axis_of_labels(two, ax):
    table = two.assign(judge=100 * two["judge"])
    assert "Raw judge" not in lines_of(
        plots.plot_estimates(llmeval.estimate(table), None, llmeval.diagnose(table), ax)
    )


def test_the_paths_are_the_sequential_tests(two):
    result, (left, right) = llmeval.compare(two, sequential=True), Figure().subplots(1, 2)
    evidence = lines_of(plots.plot_evidence(result, left))
    assert 10 ** evidence["Evidence"].get_ydata()[-1] == pytest.approx(result.e_value)
    assert evidence["Decisive at 20"].get_ydata()[0] == pytest.approx(math.log10(20))
    estimate = lines_of(plots.plot_confidence_sequence(result, right))["Estimate"]
    assert tuple(estimate.get_xydata()[-1]) == (150, result.estimate)
    assert right.get_ylim()[0] < min(0, result.low) < result.high < right.get_ylim()[1]
    with pytest.raises(InputError, match="sequential=True"):
        plots.plot_evidence(llmeval.compare(two), left)


@pytest.mark.parametrize("alternative", ["two-sided", "greater", "less"])
def test_the_difference_shows_zero_and_the_margin_on_the_losing_side(rated, ax, alternative):
    result = llmeval.compare(rated(2, 1, 1), margin=0.2, higher_is_better=False, alternative=alternative)
    assert lines_of(plots.plot_difference(result, ax))["Accepted loss"].get_xdata()[0] == 0.2
    assert -math.inf < ax.get_xlim()[0] < 0 < result.estimate < ax.get_xlim()[1] < math.inf


def test_calibration_is_the_mean_label_at_each_verdict(two, ax):
    lines = plots.plot_calibration(llmeval.diagnose(two), ax=ax).lines[:2]
    expected = two.pivot_table("label", "model", "judge")
    np.testing.assert_allclose([line.get_ydata() for line in lines], expected)
    assert lines[0].get_linestyle() != lines[1].get_linestyle()


def test_names_are_never_read_as_formulas_or_dropped(hostile):
    figure = Figure((14, 4))
    left, right = figure.subplots(1, 2)
    plots.plot_estimates(llmeval.estimate(hostile), ax=left)
    plots.plot_calibration(llmeval.diagnose(hostile), ax=right)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # Chinese needs a font that this machine may lack.
        figure.savefig(io.BytesIO(), format="png")
    assert left.texts[0].get_text() == hostile["model"][0]
    assert right.get_legend().get_texts()[1].get_text().startswith("_通义千问")


def test_a_letter_that_the_usual_font_lacks_comes_from_another(two, ax):
    # Of matplotlib's own fonts, only STIX has this one.
    plots.plot_estimates(llmeval.estimate(two.assign(model="\u210a" + two["model"])), ax=ax)
    with warnings.catch_warnings(action="error"):
        ax.figure.savefig(io.BytesIO(), format="png")
    assert len(ax.texts[0].get_fontfamily()) == 2


def test_long_names_that_differ_in_the_middle_stay_apart():
    short = told_apart([f"{'a' * 50}-{size}-{'z' * 50}" for size in ("7b", "70b")], 30)
    assert "7b" in short[0]
    assert "70b" in short[1]
    assert max(map(len, short)) <= 30


def test_a_small_difference_keeps_its_sign():
    units = Units("score", percent=True, digits=1)
    assert [units.gap(value, unit=False) for value in (0.00004, -0.0002, 0.123)] == [
        "+0.004",
        "−0.02",
        "+12.3",
    ]


@pytest.mark.parametrize("name", ["सहायक-मॉडल-बहुभाषी-" * 6, "แบบจำลองภาษาขนาดใหญ่" * 5])
def test_a_long_name_in_another_script_leaves_a_narrow_plot_its_width(two, name):
    figure = Figure((3.9, 2), layout="constrained")
    ax = plots.plot_estimates(llmeval.estimate(two.assign(model=name + two["model"])), ax=figure.subplots())
    with warnings.catch_warnings(action="ignore"):
        figure.draw_without_rendering()
    assert ax.get_position().width > 0.85
    assert not unicodedata.category(ax.texts[0].get_text().partition("…")[2][0]).startswith("M")
