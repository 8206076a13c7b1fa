import numpy as np
import pytest

import emulate as em
from tests.studies.known import known

BASIS = np.random.default_rng(0).normal(size=(2, 200))
TRUTH = np.array([0.5, 0.5])


def observed(unseen):
    """With an error of the emulator's that lies outside its basis, and noise of 0.02."""
    return TRUTH @ BASIS + np.hypot(unseen, 0.02) * np.random.default_rng(1).normal(size=200)


@pytest.mark.parametrize(
    ("spread", "unseen", "kept"), [(0.02, 0.04, True), (0.02, 0.4, False), (0, 0.04, False)]
)
def test_a_hard_run_is_kept_only_if_the_emulator_could_be_so_wrong(spread, unseen, kept):
    match = em.history_match(known(np.copy, "ab", BASIS, spread), observed(unseen), 0.02, method="field")
    assert match.plausible([TRUTH, [0.5, 0.7]]).values.tolist() == [kept, False]


def test_a_hard_run_widens_the_likelihood_by_the_size_of_its_errors():
    def fall(unseen):
        misfit = em.history_match(known(np.copy, "ab", BASIS, 0.02), observed(unseen), 0.02).waves[0].misfit
        return -np.diff(misfit.log_likelihood(TRUTH + np.outer([-1, 0, 1], [0, 0.01])), 2).item()

    assert fall(0.06) / fall(0.03) == pytest.approx((0.03**2 + 0.02**2) / (0.06**2 + 0.02**2), rel=0.25)
