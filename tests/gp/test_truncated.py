import dask
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats

from emulate import InputError, Linear, Quadratic, TruncatedGaussian
from emulate.gp.truncated import walls

EYE = np.eye(2)
TILTED = 4 * np.array([[1, 0.6], [0.6, 1]])

# Each region is stated twice: as constraints, and as a plain formula for the quadrature.
REGIONS = {
    "half plane": ([1, 1], EYE, [Linear([0, 1], 0)], lambda a, b: b >= 0),
    "slab": ([0, 0], EYE, [Quadratic([[0, 0], [0, -1]], c=1)], lambda a, b: b**2 <= 1),
    "ellipse": ([0, 0], EYE, [Quadratic([[-1, -1], [0, -1]], c=1)], lambda a, b: a**2 + a * b + b**2 <= 1),
    "hole": ([0, 0], EYE, [Quadratic([[1, -1], [0, 1]], c=-1)], lambda a, b: a**2 - a * b + b**2 >= 1),
    "parabola": ([1, 0], TILTED, [Quadratic([[1, 0], [0, 0]], [0, -1], 0.5)], lambda a, b: b <= a**2 + 0.5),
    "distant disc": ([4, 1], TILTED / 4, [Quadratic(-EYE, c=1)], lambda a, b: a**2 + b**2 <= 1),
    "half ring": (
        [0.5, 0],
        TILTED,
        [Quadratic(EYE, c=-1), Quadratic(-EYE, c=4), Linear([1, 1])],
        lambda a, b: (a**2 + b**2 >= 1) & (a**2 + b**2 <= 4) & (a + b >= 0),
    ),
    "two distant sheets": ([0.2, 0], EYE, [Quadratic([[0, 1], [0, 0]], c=-12)], lambda a, b: a * b >= 12),
    "slab cut in two": (
        [0.3, 0],
        EYE,
        [Quadratic(EYE, c=-2), Linear([[0, 1], [0, -1]], 0.5)],
        lambda a, b: (a**2 + b**2 >= 2) & (abs(b) <= 0.5),
    ),
}


def assert_mean(values, expected, slack=0.0):
    """Within five standard errors, estimated from the means of long stretches of the chain."""
    batches = values.reshape(50, -1, *values.shape[1:]).mean(axis=1)
    error = batches.std(axis=0, ddof=1) / np.sqrt(len(batches))
    np.testing.assert_array_less(abs(batches.mean(axis=0) - expected), 5 * error + slack)


def powers(x):
    return np.column_stack([x, x**2, x[:, 0] * x[:, 1]])


def matern(size):
    r = np.sqrt(5) * abs(np.subtract.outer(*2 * [np.linspace(0, 1, size)])) / 0.5
    return (1 + r + r**2 / 3) * np.exp(-r)


@pytest.mark.parametrize("name", REGIONS)
def test_moments_match_quadrature(name):
    mean, cov, constraints, inside = REGIONS[name]
    draws = TruncatedGaussian(mean, cov, constraints).sample(50_000, seed=0)
    assert draws.shape == (50_000, 2)
    assert inside(*draws.T).all()

    midpoints = np.arange(-10, 10, 0.02) + 0.01
    grid = np.stack(np.meshgrid(midpoints, midpoints), axis=-1).reshape(-1, 2)
    grid = grid[inside(*grid.T)]
    expected = np.average(powers(grid), axis=0, weights=stats.multivariate_normal(mean, cov).pdf(grid))
    assert_mean(powers(draws), expected, slack=0.004)


@given(st.integers(0, 10**6), st.integers(2, 5), st.integers(0, 3), st.integers(0, 3))
def test_random_regions_match_rejection_sampling(seed, size, flat, curved):
    rng = np.random.default_rng(seed)
    mean, root = rng.normal(size=size), rng.normal(size=(size, size))
    free = mean + rng.normal(size=(60_000, size)) @ root.T
    constraints, kept = [], np.ones(len(free), dtype=bool)
    forms = [np.zeros((size, size))] * flat + list(rng.normal(size=(curved, size, size)))
    for form in forms:
        f = rng.normal(size=size)
        value = ((free @ form) * free).sum(axis=1) + free @ f
        limit = np.quantile(value[kept], 0.3)
        constraints.append(Quadratic(form, f, -limit))
        kept &= value >= limit
    draws = TruncatedGaussian(mean, root @ root.T, constraints).sample(10_000, seed=seed)
    for each in constraints:
        assert (((draws @ each.A) * draws).sum(axis=1) + draws @ each.f + each.c >= 0).all()
    reference = powers(free[kept])
    assert_mean(powers(draws), reference.mean(axis=0), slack=4 * stats.sem(reference))


@given(st.integers(0, 10**6), st.sampled_from([2, 5, 20]))
def test_a_small_region_among_many_curved_walls_is_found(seed, size):
    rng = np.random.default_rng(seed)
    inside, constraints = 3 * rng.normal(size=size), []
    for root, f in zip(rng.normal(size=(6, size, size)), 3 * rng.normal(size=(6, size)), strict=True):
        form = (root, root @ root.T, -root @ root.T)[rng.integers(3)]
        constraints.append(Quadratic(form, f, 0.1 - inside @ form @ inside - f @ inside))
    (x,) = TruncatedGaussian(np.zeros(size), np.eye(size), constraints).sample(1, seed=0, burn_in=0)
    assert all(x @ each.A @ x + each.f @ x + each.c >= 0 for each in constraints)


def test_a_far_tail_has_the_closed_form_distribution():
    draws = TruncatedGaussian([0.0], [[4.0]], lower=60).sample(20_000, seed=0)[::10, 0]
    assert stats.kstest(draws, stats.truncnorm(30, np.inf, scale=2).cdf).pvalue > 0.001


def test_a_narrow_cone_far_from_the_mean_is_not_cut_off():
    # With |x₂| ≤ (x₁ − 20)/100 a trajectory takes thousands of bounces, and the depth has density
    # proportional to its width, depth·exp(−20·depth − depth²/2).
    draws = TruncatedGaussian([0, 0], EYE, Linear([[0.01, 1], [0.01, -1]], -0.2)).sample(2000, seed=0)
    depth = draws[:, 0] - 20
    assert (abs(draws[:, 1]) <= depth / 100).all()
    assert np.diff(depth).all()
    grid = np.linspace(0, 2, 4001)
    density = grid * np.exp(-20 * grid - grid**2 / 2)
    assert_mean(np.column_stack([depth, depth**2]), np.average([grid, grid**2], axis=1, weights=density))


def test_abandoning_long_trajectories_leaves_the_distribution_exact():
    rng = np.random.default_rng(0)
    slab = walls.Walls.of(np.array([[1.0], [-1.0]]), np.array([0.1, 0.4]))
    draws = walls.run_chain(slab, np.zeros(1), rng.normal(size=(50_000, 1)), rng, patience=5)
    assert np.mean(np.diff(draws[:, 0]) == 0) > 0.03
    assert_mean(np.hstack([draws, draws**2]), [stats.truncnorm(-0.1, 0.4).moment(n) for n in (1, 2)])


def test_draws_do_not_depend_on_how_many_overlaps_are_kept(monkeypatch):
    process = TruncatedGaussian(np.zeros(30), matern(30), lower=0)
    expected = process.sample(50, seed=0)
    monkeypatch.setattr(walls, "CACHED_OVERLAPS", 90)
    np.testing.assert_array_equal(process.sample(50, seed=0), expected)


def test_a_nearly_singular_process_held_positive_matches_rejection_sampling():
    points = np.linspace(0, 1, 60)
    cov = np.exp(-(np.subtract.outer(points, points) ** 2) / 0.2)
    free = np.random.default_rng(0).multivariate_normal(np.zeros(60), cov, 100_000, method="eigh")
    reference = free[(free >= 0).all(axis=1)]
    draws = TruncatedGaussian(np.zeros(60), cov, lower=0).sample(20_000, seed=0)
    assert draws.min() >= 0
    assert_mean(draws, reference.mean(axis=0), slack=4 * stats.sem(reference))
    assert_mean(draws**2, (reference**2).mean(axis=0), slack=4 * stats.sem(reference**2))


def test_precision_sparse_matrices_and_bounds_state_the_same_distribution():
    precision = sparse.diags_array([-0.4, 1.0, -0.4], offsets=[-1, 0, 1], shape=(4, 4))
    ball = Quadratic(-sparse.eye_array(4), sparse.csr_matrix((4, 1)), 6)
    draws = TruncatedGaussian(
        np.ones(4), precision=precision, constraints=[ball], lower=[0, -np.inf, 0, 0], upper=1.5
    ).sample(20_000, seed=0)
    free = np.random.default_rng(0).multivariate_normal(
        np.ones(4), np.linalg.inv(precision.toarray()), 300_000
    )
    kept = (free[:, [0, 2, 3]] >= 0).all(axis=1) & (free <= 1.5).all(axis=1) & ((free**2).sum(axis=1) <= 6)
    assert_mean(powers(draws), powers(free[kept]).mean(axis=0), slack=4 * stats.sem(powers(free[kept])))


def test_units_do_not_matter():
    units = np.array([1e-9, 1e9])
    cov = TILTED * np.outer(units, units)
    ring = Quadratic(np.diag(units**-2), [0, 1e-9], -1)
    draws = TruncatedGaussian(units, cov, [ring], lower=0).sample(20_000, seed=0) / units
    plain = TruncatedGaussian([1, 1], TILTED, [Quadratic(EYE, [0, 1], -1)], lower=0).sample(200_000, seed=1)
    assert_mean(powers(draws), powers(plain).mean(axis=0), slack=0.02)


def test_limits_that_a_singular_normal_always_sits_on_hold_exactly():
    # The last three variables are equal and the first is always zero.
    loadings = np.array([[0, 0], [1, 0], [0.3, 0.7], [0.3, 0.7], [0.3, 0.7]])
    rising = Linear(np.diff(np.eye(5), axis=0))
    draws = TruncatedGaussian(np.zeros(5), loadings @ loadings.T, [rising], lower=0).sample(5000, seed=0)
    assert (np.diff(draws) >= 0).all()
    assert (draws[:, 0] == 0).all()
    np.testing.assert_allclose(draws[:, 4], draws[:, 2], atol=1e-12)
    free = np.random.default_rng(0).normal(size=(100_000, 2)) @ loadings.T
    assert_mean(draws[:, 1:], free[(np.diff(free) >= 0).all(axis=1), 1:].mean(axis=0), slack=0.02)


def test_a_normal_without_variance_gives_its_mean():
    draws = TruncatedGaussian([1, 2], np.zeros((2, 2)), [Quadratic(EYE)], lower=1).sample(3, seed=0)
    np.testing.assert_array_equal(draws, [[1, 2]] * 3)


def test_chains_differ_and_do_not_depend_on_the_workers():
    normal = TruncatedGaussian([0, 0], EYE, lower=0)
    draws = normal.sample(101, seed=3, chains=4)
    assert len(np.unique(draws, axis=0)) == 101
    with dask.config.set(num_workers=2):
        np.testing.assert_array_equal(normal.sample(101, seed=3, chains=4), draws)
    assert not np.array_equal(normal.sample(101, seed=4, chains=4), draws)


def test_each_chain_begins_at_its_start_even_on_a_wall():
    # So far out, a particle keeps its energy: it cannot get near the wall's foot in one short step.
    normal = TruncatedGaussian([0, 0], EYE, lower=[10, -np.inf])
    draws = normal.sample(2, seed=0, chains=2, burn_in=0, start=[[10, 0], [12, 0]])
    assert 10 < draws[0, 0] < 10.5 < draws[1, 0]


@pytest.mark.parametrize(
    "constraints",
    [
        [Linear([1, 0], -1), Linear([-1, 0], 0)],
        [Linear([1, 1]), Linear([-1, -1])],
        [Quadratic(-EYE, c=-1)],
        [Quadratic(-EYE)],
        [Quadratic(-EYE, c=1), Quadratic(EYE, c=-2)],
        [Quadratic(-EYE, c=1), Linear([1, 0], -2)],
    ],
)
def test_a_region_without_volume_is_refused(constraints):
    with pytest.raises(InputError, match="no region of positive probability"):
        TruncatedGaussian([0, 0], EYE, constraints).sample(10, seed=0)


def test_a_region_too_thin_to_cross_is_refused():
    with pytest.raises(InputError, match="too thin"):
        TruncatedGaussian([0, 0], EYE, lower=0, upper=[1e-8, 1]).sample(10, seed=0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: TruncatedGaussian([0, 0], EYE, lower=0).sample(5, start=[-1, 1]),
            "start breaks a constraint",
        ),
        (lambda: TruncatedGaussian([0, 0], EYE).sample(5, start=[1, 1, 1]), "start must have shape"),
        (lambda: TruncatedGaussian([0, 0], np.ones((2, 2))).sample(5, start=[1, 2]), "singular covariance"),
        (lambda: TruncatedGaussian([0, 0], EYE).sample(2.5), "whole number"),
        (lambda: TruncatedGaussian([0, 0], np.diag([1, 0]), lower=1), "no variance"),
        (lambda: TruncatedGaussian([0, 0], EYE, [Linear([0, 0], -1)]), "no variance"),
        (lambda: TruncatedGaussian([0, 0], [[1, 2], [2, 1]]), "not positive semi-definite"),
        (lambda: TruncatedGaussian([0, 0], -EYE), "not positive semi-definite"),
        (lambda: TruncatedGaussian([0, 0], [[1, 0], [0.5, 1]]), "symmetric"),
        (lambda: TruncatedGaussian([0, 0], precision=np.ones((2, 2))), "positive definite"),
        (lambda: TruncatedGaussian([0, 0], EYE, precision=EYE), "not both"),
        (lambda: TruncatedGaussian([0, np.nan], EYE), "mean has missing"),
        (lambda: TruncatedGaussian([0, 0, 0], EYE), r"shape \(3, 3\)"),
        (lambda: TruncatedGaussian(np.zeros(10**6), sparse.eye_array(10**6)), "10,000"),
        (lambda: TruncatedGaussian([0, 0], EYE, [Linear([1, 0, 0])]), "2 columns"),
        (lambda: TruncatedGaussian([0, 0], EYE, [Linear(EYE, [1, 2, 3])]), "each of the 2 rows"),
        (lambda: TruncatedGaussian([0, 0], EYE, [Quadratic([1, 1])]), r"A of shape \(2, 2\)"),
        (lambda: TruncatedGaussian([0, 0], EYE, [([1, 0], 0)]), "Linear or a Quadratic"),
        (lambda: TruncatedGaussian([0, 0], EYE, lower=[0, 0, 0]), "lower must be one number or 2"),
    ],
)
def test_bad_input_is_refused_with_its_cause(call, message):
    with pytest.raises(InputError, match=message):
        call()
