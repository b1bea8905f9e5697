"""The other packages' default 95% intervals for a mean, each as (estimate, low, high)."""

import logging
import warnings
from importlib.util import find_spec

import numpy as np


def ppi_python(draw):
    from ppi_py import ppi_mean_ci

    known, weights = draw.labeled, {}
    if draw.label_prob is not None:
        weights = {"w": 1 / draw.label_prob[known], "w_unlabeled": 1 / (1 - draw.label_prob[~known])}
    low, high = ppi_mean_ci(draw.label[known], draw.best[known], draw.best[~known], alpha=0.05, **weights)
    return (low[0] + high[0]) / 2, low[0], high[0]


def ppi_aipw(draw):
    from ppi_aipw import mean_inference

    known, weights = draw.labeled, {}
    if draw.label_prob is not None:
        weights = {"w": 1 / draw.label_prob[known], "w_unlabeled": 1 / (1 - draw.label_prob[~known])}
    result = mean_inference(draw.label[known], draw.best[known], draw.best[~known], alpha=0.05, **weights)
    return result.pointestimate, *result.ci


def glide_py(draw):
    from glide import estimators

    label = np.where(draw.labeled, draw.label, np.nan)
    if draw.label_prob is not None:
        result = estimators.ASIMeanEstimator().estimate(label, draw.best, draw.label_prob)
    elif draw.cluster is not None and not set(draw.cluster[draw.labeled]) & set(draw.cluster[~draw.labeled]):
        result = estimators.ClusteredPPIMeanEstimator().estimate(label, draw.best, draw.cluster)
    else:
        result = estimators.PPIMeanEstimator().estimate(label, draw.best)
    return result.mean, result.confidence_interval.lower_bound, result.confidence_interval.upper_bound


def cje_eval(draw):
    from cje import calibrated_mean_ci

    # It takes labels in [0, 1] only.
    low = min(draw.label.min(), 0)
    span = max(draw.label.max(), 1) - low
    label = np.where(draw.labeled, (draw.label - low) / span, np.nan)
    result = calibrated_mean_ci(draw.best, label, cluster_ids=draw.cluster)
    return [low + span * value for value in (result.estimate, *result.ci)]


def installed():
    """The peers that can be imported here, silenced: they warn on every degenerate sample."""
    warnings.simplefilter("ignore")
    logging.getLogger("cje").setLevel(logging.CRITICAL)
    known = {
        "ppi-python": ("ppi_py", ppi_python),
        "ppi-aipw": ("ppi_aipw", ppi_aipw),
        "glide-py": ("glide", glide_py),
        "cje-eval": ("cje", cje_eval),
    }
    return {name: interval for name, (module, interval) in known.items() if find_spec(module)}
