"""A naive Gaussian process, written from the textbook formulas, to test the engine against."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import special

from emulate.gp.model import jitter


def kernel(name, a, b):
    """The general Matérn formula with a Bessel function, on explicit differences."""
    distance = np.sqrt(((a[:, None] - b[None]) ** 2).sum(axis=2))
    if name == "squared_exponential":
        return np.exp(-0.5 * distance**2)
    order = {"matern12": 0.5, "matern32": 1.5, "matern52": 2.5}[name]
    scaled = np.sqrt(2 * order) * np.maximum(distance, 1e-30)
    return 2 ** (1 - order) / special.gamma(order) * scaled**order * special.kv(order, scaled)


def prior(model, a, b, noisy=False):
    correlation = kernel(model.kernel_name, model.features(a), model.features(b))
    if noisy:
        correlation = correlation + model.nugget * np.eye(len(a))
    return correlation * np.outer(model.amplitude(a), model.amplitude(b))


def condition(model, x, y, new):
    """Universal kriging: the mean (m, k), the correlation (m, m) and the covariance of the columns."""
    solve = partial(np.linalg.solve, prior(replace(model, nugget=model.nugget + jitter(len(x))), x, x, True))
    terms, cross = model.trend(x), prior(model, new, x)
    unsure = np.linalg.inv(terms.T @ solve(terms))
    coefficients = unsure @ terms.T @ solve(y)
    residuals = y - terms @ coefficients
    left = model.trend(new) - cross @ solve(terms)
    correlation = prior(model, new, new, noisy=True) - cross @ solve(cross.T) + left @ unsure @ left.T
    columns = residuals.T @ solve(residuals) / (len(x) - terms.shape[1] - 2)
    return model.trend(new) @ coefficients + cross @ solve(residuals), correlation, columns


def finite_differences(function, point, step=1e-5):
    steps = step * np.eye(len(point))
    return np.array([function(point + each) - function(point - each) for each in steps]) / (2 * step)


def runs(count, seed=0, outputs=4, noise=0.0):
    """A smooth simulator of three inputs in different units."""
    rng = np.random.default_rng(seed)
    u = rng.random((count, 3))
    phase = np.linspace(0, 2, outputs)
    y = np.sin(3 * u[:, [0]] + phase * u[:, [1]]) + np.cos(phase) * u[:, [2]] ** 2 + 5
    return u * [1, 100, 1e-3] + [0, 50, 0], y + noise * rng.standard_normal(y.shape)
