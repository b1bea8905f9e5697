import pytest

import llmeval


@pytest.mark.parametrize(
    "start",
    [
        lambda alpha: llmeval.mean([0, 1], alpha=alpha),
        lambda alpha: llmeval.ABTest("old", "new", alpha=alpha),
        lambda alpha: llmeval.LabelShiftTest(0.5, [[0.8, 0.2], [0.2, 0.8]], alpha=alpha),
        lambda alpha: llmeval.ConceptShiftTest([0.5, 0.5], [0.4, 0.7], alpha=alpha),
    ],
)
def test_a_confidence_level_is_not_taken_for_alpha(start):
    with pytest.raises(llmeval.InputError, match="alpha is the error rate"):
        start(0.95)
