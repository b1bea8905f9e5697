"""Order the judges, for the places that have room for only one."""

import pandas as pd


def judges_by_correlation(diagnosis: pd.DataFrame) -> list[str]:
    """The judges of `diagnose`'s result, from the one that follows the labels most closely.

    A judge counts for nothing on a model, or a share of responses, that it did not score.
    """
    strength = (diagnosis["correlation"] * (1 - diagnosis["failure_rate"])).astype(float).fillna(0)
    by_judge = strength.groupby(diagnosis["judge"]).mean().abs()
    return by_judge.sort_values(ascending=False, kind="stable").index.tolist()


def closest_judge(diagnosis: pd.DataFrame) -> str:
    return judges_by_correlation(diagnosis)[0]
