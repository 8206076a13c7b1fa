import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, optimize

from emulate import GP
from emulate.gp.coupled.objective import CoupledObjective
from emulate.gp.coupled.smoothing import SmoothedSource
from emulate.gp.coupled.sources import Coupling, Source, as_matrix
from emulate.gp.fitting import plain_model


def objective_for(kind, kernel="matern52", seed=0, inputs=2):
    rng = np.random.default_rng(seed)
    x, y = rng.random((12, inputs)), rng.normal(size=(12, 3))
    y[rng.integers(12, size=3), rng.integers(3, size=3)] = np.nan
    gp = GP(kernel, warp=inputs > 1)
    model = plain_model(gp, x)
    if kind == "lmc":
        sources = tuple(Source(model, rng.normal(size=(1, 3))) for _ in range(2))
    else:
        sources = (SmoothedSource.around(Source(model, rng.normal(size=(2, 3))), x, kind == "stationary"),)
    objective = CoupledObjective(gp, Coupling(sources, np.full(3, 0.05)), x, y)
    return objective, objective.start() + 0.5 * rng.normal(size=len(objective.start()))


@pytest.mark.parametrize("kernel", ["matern12", "matern52", "squared_exponential"])
@pytest.mark.parametrize("kind", ["lmc", "stationary", "varying"])
def test_gradient_matches_finite_differences(kind, kernel):
    objective, vector = objective_for(kind, kernel)
    numerical = optimize.approx_fprime(vector, lambda point: objective(point)[0], 1e-6)
    np.testing.assert_allclose(objective(vector)[1], numerical, rtol=1e-3, atol=2e-4)


@given(st.integers(0, 1000), st.sampled_from(["matern12", "matern32", "matern52", "squared_exponential"]))
def test_any_smoothing_gives_a_valid_covariance(seed, kernel):
    objective, vector = objective_for("varying", kernel, seed)
    x = np.random.default_rng(seed).uniform(-1, 2, (20, 2))
    matrix = as_matrix(objective.coupling(vector)(x, x))
    np.testing.assert_allclose(matrix, matrix.T, atol=1e-12)
    assert np.linalg.eigvalsh(matrix)[0] > -1e-10


@pytest.mark.parametrize("kind", ["stationary", "varying"])
def test_correlation_is_the_convolution_of_two_smoothing_kernels(kind):
    objective, vector = objective_for(kind, "squared_exponential", inputs=1)
    (source,) = objective.coupling(vector).sources
    x = np.array([[0.1], [0.8]])
    features = source.model.features(x)[:, 0]
    widths = np.broadcast_to(source._widths(x)[0], (3, 2))
    noise = np.linspace(-30, 30, 20001)
    kernels = np.exp(-((noise - features[:, None]) ** 2) / widths[..., None])
    kernels /= np.sqrt(integrate.trapezoid(kernels**2, noise))[..., None]
    expected = integrate.trapezoid(kernels[:, None, :, None] * kernels[None, :, None, :], noise)
    np.testing.assert_allclose(source.correlation(x, x), expected, atol=1e-9)
