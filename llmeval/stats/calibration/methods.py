"""What each `method` does: how it makes the prediction f, and what multiple of f it uses."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from llmeval.stats.calibration import curves
from llmeval.stats.calibration.calibrator import Calibration, Calibrator
from llmeval.stats.options import Regressor


@dataclass(frozen=True)
class Moments:
    """Of f less its labeled mean, on the labeled rows and on the others.

    `covariance` is with the label. `mass` is the weight of all rows, and `share` the unlabeled part of it.
    """

    covariance: float
    variance: float
    mass: float
    share: float
    unlabeled_mean: float
    unlabeled_variance: float


def _power_tuned(f: Moments) -> float:
    """The multiple of f in PPI++ (arXiv 2311.01453), with the pooled variance and limits of `ppi-python`."""
    pooled = (1 - f.share) * f.variance + f.share * (
        f.unlabeled_variance + (1 - f.share) * f.unlabeled_mean**2
    )
    tuning = f.variance and f.share * f.covariance / pooled * max(f.mass - 1, 0) / f.mass
    return float(np.clip(tuning, 0, 1) / f.share)


def _least_variance(f: Moments) -> float:
    return f.variance and f.covariance / (f.share * f.variance + (1 - f.share) * f.unlabeled_variance)


@dataclass(frozen=True)
class MethodSpec:
    """`calibrate` fits f, and `scale` gives its multiple.

    An `adaptive` method checks how the labels were drawn and picks one of the others, which stay as
    published. One that `searches` looks each score up among knots, which is faster if they are sorted.
    """

    calibrate: Callable[[Calibrator], Calibration]
    scale: Callable[[Moments], float] = lambda _: 1.0
    adaptive: bool = False
    searches: bool = False


LABELED_ONLY = MethodSpec(Calibrator.constant)
_METHODS = {
    "auto": MethodSpec(Calibrator.select, adaptive=True, searches=True),
    "labeled-only": LABELED_ONLY,
    "ppi": MethodSpec(lambda calibrator: calibrator.identity("ppi"), lambda f: 1 / f.share),
    "ppi++": MethodSpec(lambda calibrator: calibrator.identity("ppi++"), _power_tuned),
    "aipw": MethodSpec(lambda calibrator: calibrator.identity("aipw")),
    "aipw-em": MethodSpec(lambda calibrator: calibrator.identity("aipw-em"), _least_variance),
    "linear": MethodSpec(lambda calibrator: calibrator.line("linear")),
    "prognostic-linear": MethodSpec(lambda calibrator: calibrator.line("prognostic-linear", clipped=False)),
    "platt": MethodSpec(lambda calibrator: calibrator.curve("platt", curves.platt)),
    "isotonic": MethodSpec(
        lambda calibrator: calibrator.isotonic(calibrator.options.min_bin_size), searches=True
    ),
    "spline": MethodSpec(
        lambda calibrator: calibrator.curve("spline", curves.spline, monotone=True), searches=True
    ),
    "histogram": MethodSpec(
        lambda calibrator: calibrator.curve("histogram", curves.histogram), searches=True
    ),
    "venn-abers": MethodSpec(
        lambda calibrator: calibrator.curve(
            "venn-abers", partial(curves.venn_abers, anchor=calibrator.aipw_estimate), monotone=True
        ),
        searches=True,
    ),
}


def method_for(choice: str | Regressor) -> MethodSpec:
    if isinstance(choice, str):
        return _METHODS[choice]
    # Held-out predictions of a useless model correlate negatively with the labels, by construction.
    return MethodSpec(
        lambda calibrator: calibrator.cross_fit(choice), lambda f: max(_least_variance(f), 0.0), searches=True
    )
