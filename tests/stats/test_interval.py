import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmeval.stats.interval import Uncertainty
from llmeval.stats.options import Options


@given(st.integers(0, 10_000), st.sampled_from([1e-9, 0.05, 0.4]), st.integers(-8, 8), st.booleans())
def test_the_p_value_at_each_end_of_the_interval_is_alpha(seed, alpha, exponent, at_least_t):
    random = np.random.default_rng(seed)
    residual = random.lognormal(0, 2, random.integers(3, 50)) * 10.0**exponent
    residual -= residual.mean()
    max_residual = np.full((2, len(residual)), residual.std() * random.integers(3))
    uncertainty = Uncertainty(
        0.0, residual @ residual, residual, max_residual, Options(alpha=alpha), at_least_t
    )
    # As NumPy floats, which is what a margin worked out from a table is.
    for end in np.array(uncertainty.interval()):
        assert uncertainty.p_value(end) == pytest.approx(alpha, rel=1e-5)
