"""A Gaussian process conditioned on runs."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg

from emulate.arrays import Array, blocks
from emulate.gp.likelihood import Whitened
from emulate.gp.model import Model
from emulate.gp.paths import Paths
from emulate.state import storable

# Up to this many points, a joint draw factorises their covariance; beyond, it evaluates function draws.
EXACT_DRAW_POINTS = 2500
KERNEL_BLOCK_VALUES = 2**16


@dataclass(frozen=True, eq=False)
class Process(ABC):
    """k columns that share a kernel: column j has covariance `variances[j] * correlation(x)`."""

    model: Model
    x: Array  # (n, p)
    y: Array  # (n, k)

    @property
    def dof(self) -> int:
        """Degrees of freedom of the Student-t predictions."""
        return len(self.x) - len(self.model.trend.kept)

    @property
    @abstractmethod
    def residual_covariance(self) -> Array:
        """The (k, k) posterior mean of the covariance between columns."""

    @cached_property
    def variances(self) -> Array:
        """The (k,) posterior mean of each column's process variance."""
        return self.residual_covariance.diagonal().copy()

    @abstractmethod
    def mean(self, x: Array) -> Array:
        """The (m, k) predictive mean."""

    @abstractmethod
    def mean_and_spread(self, x: Array) -> tuple[Array, Array]:
        """The mean, and the (m,) diagonal of `correlation`."""

    @abstractmethod
    def correlation(self, x: Array) -> Array:
        """The (m, m) predictive covariance, nugget included, of a column of unit process variance."""

    @abstractmethod
    def smooth(self, x: Array, values: Array) -> Array:
        """The mean at `x` that other (n, j) training values would give."""

    @abstractmethod
    def leave_one_out(self) -> tuple[Array, Array]:
        """The (n, k) mean and variance of each run, given the others."""

    def predict(self, x: Array) -> tuple[Array, Array]:
        """The (m, k) predictive mean and variance."""
        mean, spread = self.mean_and_spread(x)
        return mean, spread[:, None] * self.variances

    def covariance(self, x: Array, weights: Array) -> Array:
        """The (m, m) covariance of `columns @ weights`."""
        return (weights**2 @ self.variances) * self.correlation(x)

    def paths(self, count: int, rng: np.random.Generator) -> Callable[[Array], Array]:
        """Gaussian draws of the columns less their mean, as functions."""
        return Paths.draw(self, count, rng)

    def deviations_at(self, x: Array, count: int, rng: np.random.Generator) -> Array:
        """Gaussian draws (count, m, k) of the columns less their mean."""
        if len(x) > EXACT_DRAW_POINTS:
            return self.paths(count, rng)(x)
        root = covariance_root(self.correlation(x))
        normals = rng.standard_normal((root.shape[1], count * len(self.variances)))
        draws = (root @ normals).reshape(len(x), count, len(self.variances))
        return draws.transpose(1, 0, 2) * np.sqrt(self.variances)


class Solution(NamedTuple):
    """What the predictive mean needs: trend(x) @ coefficients + kernel(x, runs) @ weights."""

    features: Array
    whitened: Whitened
    coefficients: Array
    weights: Array
    residuals: Array


@storable("exact_process")
@dataclass(frozen=True, eq=False)
class ExactProcess(Process):
    """Conditioned on every run by one factorisation, which is made on first use and never stored."""

    @cached_property
    def solution(self) -> Solution:
        """The factorised training runs."""
        features = self.model.features(self.x)
        whitened = Whitened.of(self.model.noisy_correlation(features), self.model.trend(self.x))
        coefficients, residuals = whitened.regress(self.y)
        return Solution(features, whitened, coefficients, whitened.inverse_root.T @ residuals, residuals)

    @cached_property
    def residual_covariance(self) -> Array:
        return self.solution.residuals.T @ self.solution.residuals / (self.dof - 2)

    def mean(self, x: Array) -> Array:
        return self._combine(x, self.solution.coefficients, self.solution.weights)

    def mean_and_spread(self, x: Array) -> tuple[Array, Array]:
        features, terms = self.model.features(x), self.model.trend(x)
        mean, spread = terms @ self.solution.coefficients, np.empty(len(x))
        for rows in self._blocks(x):
            cross = self.model.kernel(features[rows], self.solution.features)
            mean[rows] += cross @ self.solution.weights
            explained, unsure = self._explain(cross, terms[rows])
            spread[rows] = 1 - np.einsum("mn,mn->m", explained, explained) + (unsure**2).sum(axis=1)
        return mean, np.maximum(spread, 0) + self.model.nugget

    def correlation(self, x: Array) -> Array:
        features = self.model.features(x)
        cross = self.model.kernel(features, self.solution.features)
        explained, unsure = self._explain(cross, self.model.trend(x))
        correlation = self.model.kernel(features, features) - explained @ explained.T + unsure @ unsure.T
        np.fill_diagonal(correlation, np.maximum(correlation.diagonal(), 0) + self.model.nugget)
        return correlation

    def smooth(self, x: Array, values: Array) -> Array:
        coefficients, residuals = self.solution.whitened.regress(values)
        return self._combine(x, coefficients, self.solution.whitened.inverse_root.T @ residuals)

    def leave_one_out(self) -> tuple[Array, Array]:
        precision = np.maximum(self.solution.whitened.precision_diagonal(), 1e-12)[:, None]
        errors = self.solution.weights / precision
        squares = np.maximum(self.variances * (self.dof - 2) - errors**2 * precision, 0)
        return self.y - errors, squares / (max(self.dof - 3, 1) * precision)

    def _blocks(self, x: Array) -> list[slice]:
        return blocks(len(x), min(len(self.x), 256), KERNEL_BLOCK_VALUES)

    def _combine(self, x: Array, coefficients: Array, weights: Array) -> Array:
        features, mean = self.model.features(x), self.model.trend(x) @ coefficients
        for rows in self._blocks(x):
            mean[rows] += self.model.kernel(features[rows], self.solution.features) @ weights
        return mean

    def _explain(self, cross: Array, terms: Array) -> tuple[Array, Array]:
        """Factors of the variance that the runs remove, and of what the unknown mean adds."""
        whitened = self.solution.whitened
        explained = cross @ whitened.inverse_root.T
        return explained, terms @ whitened.trend_map - explained @ whitened.trend


def covariance_root(covariance: Array) -> Array:
    """R with R Rᵀ equal to a covariance that may be singular."""
    try:
        return np.linalg.cholesky(covariance)
    except np.linalg.LinAlgError:
        values, vectors = linalg.eigh(covariance)
        return vectors * np.sqrt(np.maximum(values, 0))
