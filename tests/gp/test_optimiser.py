import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize

from emulate.gp.optimiser import minimise


class Bowl:
    """Least squares in coordinates whose scales differ widely."""

    def __init__(self, seed, size=12, stiffest=3000):
        rng = np.random.default_rng(seed)
        self.matrix = (
            np.geomspace(3, stiffest, size)[:, None] * np.linalg.qr(rng.normal(size=(size, size)))[0]
        )
        self.target, self.calls = self.matrix @ rng.normal(size=size), 0

    def __call__(self, point):
        self.calls += 1
        errors = self.matrix @ point - self.target
        return 0.5 * errors @ errors, errors @ self.matrix

    def curvature(self, point):
        return self.matrix.T @ self.matrix


def test_a_curvature_saves_most_of_the_evaluations():
    plain, guided = Bowl(0), Bowl(0)
    minimise(plain, np.zeros(12), tolerance=1e-3)
    assert minimise(guided, np.zeros(12), tolerance=1e-3, curvature=guided.curvature)[1] < 1e-3
    assert guided.calls < plain.calls / 5


def test_a_lead_in_takes_its_steps_before_any_curvature_is_asked_for():
    bowl, asked = Bowl(0), []

    def curvature(point):
        asked.append(point)
        return bowl.curvature(point)

    assert minimise(bowl, np.zeros(12), tolerance=1e-3, curvature=curvature, lead_in=3)[1] < 1e-3
    np.testing.assert_array_equal(asked[0], minimise(bowl, np.zeros(12), iterations=3)[0])


@given(seed=st.integers(0, 1000), guided=st.booleans())
def test_the_least_value_within_bounds_is_found(seed, guided):
    bowl = Bowl(seed, size=4, stiffest=30)
    curvature = bowl.curvature if guided else None
    point, value = minimise(bowl, np.zeros(4), [(-0.5, 0.5)] * 4, tolerance=1e-6, curvature=curvature)
    expected = optimize.lsq_linear(bowl.matrix, bowl.target, (-0.5, 0.5), method="bvls")
    assert np.abs(point).max() <= 0.5
    assert value == pytest.approx(expected.cost, rel=1e-4, abs=1e-3)


@pytest.mark.parametrize("curvature", [None, lambda _: np.eye(1), lambda _: np.full((1, 1), np.nan)])
def test_hopeless_points_are_stepped_back_from(curvature):
    def walled(point):
        if point[0] > 0.3:
            raise np.linalg.LinAlgError
        return 50 * (point[0] - 0.25) ** 2, 100 * (point - 0.25)

    assert minimise(walled, np.zeros(1), curvature=curvature)[0] == pytest.approx(0.25, abs=0.02)
    assert minimise(walled, np.ones(1), curvature=curvature)[1] == np.inf
