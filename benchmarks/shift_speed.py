"""The cost of a step of the shift tests, for shift.py."""

import time
from copy import deepcopy

import numpy as np
import pandas as pd
from shift_runs import (
    NULL_SETTINGS,
    RNG,
    law_of,
    mark,
)
from sklearn.naive_bayes import CategoricalNB

from llmeval import ConceptShiftTest, LabelShiftTest


def one_by_one(label_shift, law):
    """An imputed step that builds a DataFrame and fits a learner for each of the 129 data sets."""
    p_x_given_y = law / law.sum(axis=1, keepdims=True)
    scores = []
    for _ in range(129):
        y, x = np.divmod(RNG.choice(4, 150, p=law.ravel()), 2)
        labeled = pd.DataFrame({"x": x[:15], "y": y[:15]})
        if label_shift:
            predicted = labeled["y"].mean() > (p_x_given_y[0] / p_x_given_y.sum(axis=0))[x[15:]]
        elif labeled.nunique().min() == 1:
            predicted = RNG.random(135) < labeled["y"].mean()
        else:
            learner = CategoricalNB().fit(labeled[["x"]], labeled["y"])
            predicted = RNG.random(135) < learner.predict_proba(pd.DataFrame({"x": x[15:]}))[:, 1]
        scores.append(np.exp(predicted.astype(float)).sum())
    return 129 * scores[0] / sum(scores)


def cpu_seconds(work, *arguments, calls, repeats=3):
    seconds = []
    for _ in range(repeats):
        start = time.process_time()
        for _ in range(calls):
            work(*arguments)
        seconds.append((time.process_time() - start) / calls)
    return min(seconds)


def speed(_runs):
    for label_shift, rates, _ in NULL_SETTINGS:
        law = law_of(label_shift, rates)
        slow = cpu_seconds(one_by_one, label_shift, law, calls=1)
        y, x = np.divmod(RNG.choice(4, 150, p=law_of(label_shift, rates, 0.1).ravel()), 2)
        for method in "imputed", "joint", "paper":
            test = (
                LabelShiftTest(0.5, law * 2, method)
                if label_shift
                else ConceptShiftTest([0.5, 0.5], rates, method)
            )
            batch, fresh = (y[:15], x[:15], x[15:]), deepcopy(test)
            cpu_seconds(test.update, *batch, calls=2_000, repeats=1)
            # In turns, so that both meet the same load on the machine.
            turns = [
                [cpu_seconds(each.update, *batch, calls=10, repeats=1) for each in (fresh, test)]
                for _ in range(15)
            ]
            early, late = np.median(turns, axis=0)
            print(
                f"{type(test).__name__} {method}: {early * 1e6:.0f} µs an update, "
                f"{late * 1e6:.0f} µs after 2,000 "
                f"({mark(late < 1.25 * early)}); log e {test.path[-1]:.0f}, e {test.e_value:.3g}"
            )
            if method == "imputed":
                ratio = slow / early
                print(f"  one by one {slow * 1e3:.1f} ms: {ratio:.0f} times (100: {mark(ratio >= 100)})")
