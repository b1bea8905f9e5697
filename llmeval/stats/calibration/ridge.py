"""Many judges, covariates and missing scores in one regularised linear prediction."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from llmeval.arrays import Floats, Ints
from llmeval.sampling.series import Column

# In labels' worth of prior belief that a standardised predictor has no effect.
_PENALTIES = np.array([300.0, 100.0, 30.0, 10.0, 3.0, 0.5])
# Blocks of this size stay in the processor's cache.
_BLOCK_ROWS = 32_768
# Scores are clipped this many interdecile ranges past the outer deciles: a wild one would flatten the fit.
_FENCE = 3.0


class Encoder:
    """Turns predictors into numbers: a missing score and each level of a category get an indicator."""

    def __init__(self, x: Floats, columns: Sequence[Column]) -> None:
        limits = []
        self._numeric: list[int] = []
        self._levels: list[tuple[int, Floats, tuple[int, ...]]] = []
        self._gaps: list[int] = []
        for index, column in enumerate(columns):
            values = np.sort(x[:, index])
            present = values[~np.isnan(values)]
            if 0 < len(present) < len(values):
                self._gaps.append(index)
            if not len(present) or present[0] == present[-1]:
                continue
            if column.kind == "category":
                self._levels.append((index, np.setdiff1d(present, column.rare), column.rare))
                continue
            lower, upper = present[len(present) // 10], present[-1 - len(present) // 10]
            margin = _FENCE * (upper - lower) or np.inf
            winsorised = present.clip(lower - margin, upper + margin)
            self._numeric.append(index)
            limits.append((winsorised[0], winsorised[-1], winsorised.mean(), winsorised.std()))
        self._low, self._high, self._centre, self._scale = np.reshape(limits, (-1, 4)).T

    def __call__(self, x: Floats, standardise: bool = True) -> Floats:
        numbers = x[:, self._numeric]
        if standardise:
            numbers.clip(self._low, self._high, out=numbers)
            numbers -= self._centre
            numbers *= 1 / self._scale
        np.copyto(numbers, 0.0 if standardise else self._centre, where=np.isnan(numbers))
        flags = [x[:, [index]] == levels for index, levels, _ in self._levels]
        flags += [np.isin(x[:, [index]], rare) for index, _, rare in self._levels if rare]
        if self._gaps:
            flags.append(np.isnan(x[:, self._gaps]))
        # An even split has a standard deviation of a half; rarer flags stay small and are shrunk more.
        height = 2.0 if standardise else 1.0
        return np.hstack([numbers, *(flag * height for flag in flags)]) if flags else numbers


@dataclass(frozen=True)
class Ridge:
    """`independent_predictors` is how many uncorrelated predictors would give as much scope to overfit."""

    encoder: Encoder
    slopes: Floats
    intercept: float
    independent_predictors: float

    def __call__(self, x: Floats) -> Floats:
        values = np.empty(len(x))
        for start in range(0, len(x), _BLOCK_ROWS):
            block = slice(start, start + _BLOCK_ROWS)
            values[block] = self.encoder(x[block]).dot(self.slopes) + self.intercept
        return values


def ridge_path(
    x: Floats, columns: Sequence[Column], label: Floats, weight: Floats, fold: Ints
) -> tuple[list[Ridge], Floats]:
    """Fits from strongly to lightly penalised, and each one's predictions for rows that it did not see.

    With several predictors the path is run twice: with equal penalties, which suits judges that are
    alike, and with penalties that spare those most correlated with the label, which suits one good
    judge among poor ones.
    """
    encoder = Encoder(x, columns)
    design = encoder(x)
    weight = weight * weight.sum() / (weight @ weight)
    centre, level = weight @ design / weight.sum(), weight @ label / weight.sum()
    design -= centre
    size = design.shape[1]
    if size == 0:
        return [Ridge(encoder, np.empty(0), level, 1.0)], np.full((1, len(label)), level)

    members = [np.flatnonzero(fold == number) for number in range(fold.max() + 1)]
    joined = np.column_stack([design, label - level, np.ones(len(label))])
    weighted = joined * weight[:, None]
    products = np.array([weighted[rows].T @ joined[rows] for rows in members])
    # One entry for each fold left out, and a last one for all rows.
    products = products.sum(axis=0) - np.concatenate([products, np.zeros_like(products[:1])])
    sums = products[:, -1]
    products = products - sums[:, :, None] * sums[:, None, :] / sums[:, -1, None, None]
    gram, moment = products[:, :size, :size], products[:, :size, size]

    scalings = [np.ones_like(moment)]
    if size > 1:
        strength = moment**2 / (np.einsum("fii->fi", gram) + 1)
        scalings.append(strength / (strength.max(axis=1, keepdims=True) + 1e-300))
    slopes = np.concatenate([_solve(gram, moment, scaling) for scaling in scalings], axis=2)
    held_out = np.empty((len(label), slopes.shape[2]))
    for number, rows in enumerate(members):
        held_out[rows] = design[rows] @ slopes[number]
    effective_rank = np.trace(gram[-1]) ** 2 / (gram[-1] ** 2).sum()
    return [
        Ridge(encoder, fit, level - centre @ fit, effective_rank) for fit in slopes[-1].T
    ], level + held_out.T


def _solve(gram: Floats, moment: Floats, scaling: Floats) -> Floats:
    """The ridge slopes, by fold, predictor and penalty."""
    values, vectors = np.linalg.eigh(gram * scaling[:, :, None] * scaling[:, None, :])
    rotated = np.einsum("fij,fi->fj", vectors, moment * scaling)
    slopes: Floats = vectors @ (rotated[:, :, None] / (values.clip(0)[:, :, None] + _PENALTIES))
    return scaling[:, :, None] * slopes
