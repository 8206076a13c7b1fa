import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats
from sklearn.metrics import r2_score

from emulate.diagnostics.scores import add_up, gaussian_crps, score


def example(seed, runs=30, outputs=7):
    rng = np.random.default_rng(seed)
    observed = rng.normal(5, np.arange(1, outputs + 1), (runs, outputs))
    return observed, observed + rng.normal(size=observed.shape), rng.uniform(0.3, 2, observed.shape)


def test_scores_follow_their_definitions():
    observed, mean, std = example(0)
    scores = score(observed, mean, std)
    rmse = np.sqrt(np.mean((observed - mean) ** 2))
    spread = np.sqrt(observed.var(axis=0).mean())
    z = (observed - mean) / std
    crps = std * (z * (2 * stats.norm.cdf(z) - 1) + 2 * stats.norm.pdf(z) - 1 / np.sqrt(np.pi))
    assert scores == pytest.approx(
        {
            "rmse": rmse,
            "nrmse": rmse / spread,
            "r2": r2_score(observed, mean, multioutput="variance_weighted"),
            "crps": crps.mean() / spread,
            "coverage": np.mean(np.abs(z) <= 1.96),
        }
    )


@pytest.mark.parametrize(("error", "std"), [(0.0, 1.0), (1.3, 0.4), (-5.0, 2.0)])
def test_crps_is_the_integrated_squared_difference_of_distribution_functions(error, std):
    below = integrate.quad(lambda t: stats.norm.cdf(t / std) ** 2, -30, error)[0]
    above = integrate.quad(lambda t: stats.norm.sf(t / std) ** 2, error, 30)[0]
    assert gaussian_crps(error, error / std, std) == pytest.approx(below + above)


def test_a_certain_prediction_scores_its_absolute_error():
    scores = score(np.array([1.0, 3.0]), np.array([1.0, 2.0]), np.zeros(2))
    assert (scores["crps"], scores["coverage"]) == (0.5, 0.5)


def test_missing_values_count_for_nothing():
    observed, mean, std = example(1)
    observed[:10, 2] = observed[:, 3] = np.nan
    each = add_up(observed, mean, std).scores()
    expected = score(observed[10:, 2], mean[10:, 2], std[10:, 2])
    assert {name: values[2] for name, values in each.items()} == pytest.approx(expected)
    assert all(np.isnan(values[3]) for values in each.values())


def test_round_off_is_no_spread():
    observed = np.array([0.1 + 0.2, 0.3, 0.3])
    scores = score(observed, np.full(3, 0.3), np.zeros(3))
    assert np.isnan(scores["r2"])
    assert scores["coverage"] == 1


@given(st.integers(0, 1000), st.integers(-12, 12))
def test_only_rmse_depends_on_the_units(seed, exponent):
    arrays = example(seed)
    plain, scaled = score(*arrays), score(*(each * 10.0**exponent for each in arrays))
    assert scaled == pytest.approx(plain | {"rmse": plain["rmse"] * 10.0**exponent}, rel=1e-9, abs=0)
