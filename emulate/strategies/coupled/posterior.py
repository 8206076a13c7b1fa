"""One exact Gaussian process over every value of a handful of outputs, some of which may be missing."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from emulate.arrays import Array, blocks
from emulate.gp.coupled.sources import (
    Coupling,
    as_matrix,
    observed_matrix,
    observed_values,
)
from emulate.gp.likelihood import Whitened
from emulate.gp.noise import white_noise
from emulate.gp.process import EXACT_DRAW_POINTS, covariance_root
from emulate.state import storable
from emulate.strategies.contract import VALUES_PER_BLOCK, Functions, Moments, Posterior

# Function draws are exact at this many random values, and interpolate between them.
ANCHOR_VALUES = 1200
# The share of a function draw's variance that is white, so that it exists far from every anchor too.
WHITE_SHARE = 1e-4


class Solution(NamedTuple):
    """The factorised training values."""

    observed: Array
    whitened: Whitened
    coefficients: Array
    weights: Array
    variance: float  # the posterior mean of the factor on the whole coupling


@storable("coupled_posterior")
@dataclass(frozen=True, eq=False, kw_only=True)
class CoupledPosterior(Posterior):
    """The latents are the standardised outputs, with a full covariance between them."""

    coupling: Coupling
    x: Array  # (n, p)
    y: Array  # (n, k), NaN where missing
    rows: Array  # each training run's row, since repeated runs are held once
    inflation: float  # the factor from the residual mean square to the predictive variance

    def latent(self, x: Array) -> Moments:
        return Moments(self.latent_mean(x), self._smooth_covariance(x) + self._white)

    def latent_mean(self, x: Array) -> Array:
        mean = np.empty((len(x), self.y.shape[1]))
        for rows in self._blocks(x):
            values = self.coupling.terms(x[rows]) @ self._solution.coefficients
            values += self._cross(x[rows]) @ self._solution.weights
            mean[rows] = values.reshape(self.y.shape[1], -1).T
        return mean

    def latent_covariance(self, x: Array, weights: Array) -> Array:
        factors = [self._factors(x[rows]) for rows in self._blocks(x)]
        explained, unsure = (np.vstack([np.tensordot(weights, f[i], 1) for f in factors]) for i in (0, 1))
        prior = [np.tensordot(np.outer(weights, weights), self.coupling(x[r], x)) for r in self._blocks(x)]
        smooth = np.vstack(prior) - explained @ explained.T + unsure @ unsure.T
        return self._solution.variance * smooth + weights @ self._white @ weights * np.eye(len(x))

    def deviations_at(self, x: Array, count: int, rng: np.random.Generator) -> Array:
        width = self.y.shape[1]
        if len(x) * width > EXACT_DRAW_POINTS:
            return self.deviations(count, rng)(x)
        root = covariance_root(self._covariance_with(x)(x) + np.kron(self._white, np.eye(len(x))))
        return (rng.standard_normal((count, len(root))) @ root.T).reshape(count, width, -1).transpose(0, 2, 1)

    def deviations(self, count: int, rng: np.random.Generator) -> Functions:
        """Interpolants of exact draws at random anchors, rescaled to the exact covariance at each point."""
        width = self.y.shape[1]
        anchors = self._anchors(ANCHOR_VALUES // width, rng)
        with_anchors = self._covariance_with(anchors)
        values, vectors = np.linalg.eigh(with_anchors(anchors))
        kept = values > 1e-10 * abs(values[-1])
        whitening = vectors[:, kept] / np.sqrt(values[kept])
        weights, noise = rng.standard_normal((kept.sum(), count)), white_noise(count, 2 * width, rng)

        def evaluate(x: Array) -> Array:
            target = self._smooth_covariance(x)
            loadings = (with_anchors(x) @ whitening).reshape(width, len(x), -1).transpose(1, 0, 2)
            loadings = _power(target, -0.5) @ loadings
            own, nugget = np.split(noise(x).transpose(1, 2, 0), 2, axis=1)
            reached = loadings @ loadings.transpose(0, 2, 1) + WHITE_SHARE * np.eye(width)
            unit = _power(reached, -0.5) @ (loadings @ weights + np.sqrt(WHITE_SHARE) * own)
            return (_power(target, 0.5) @ unit + _power(self._white, 0.5) @ nugget).transpose(2, 0, 1)

        none = np.empty((count, 0, width))
        return lambda x: np.concatenate([none, *(evaluate(x[rows]) for rows in self._blocks(x))], axis=1)

    def leave_one_out(self) -> Moments:
        observed, whitened, _, weights, variance = self._solution
        root = whitened.inverse_root - whitened.trend @ (whitened.trend.T @ whitened.inverse_root)
        mean, covariance = self.latent(self.x)
        for run, values in enumerate(self.y):
            own, present = observed % len(self.x) == run, np.isfinite(values)
            spread = np.linalg.inv(root[:, own].T @ root[:, own])
            mean[run, present] = values[present] - spread @ weights[own, 0]
            covariance[run] *= np.outer(~present, ~present)
            covariance[run][np.ix_(present, present)] = variance * spread
        return Moments(mean[self.rows], covariance[self.rows])

    def summary(self) -> dict[str, Any]:
        sources = self.coupling.sources
        return {
            "latents": sum(len(source.loadings) for source in sources),
            "kernels": len(sources),
        } | sources[0].summary()

    @cached_property
    def _solution(self) -> Solution:
        observed, values = observed_values(self.y)
        covariance = self.coupling(self.x, self.x)
        np.einsum("abii->iab", covariance)[:] += self.coupling.white
        whitened = Whitened.of(observed_matrix(covariance, observed), self.coupling.terms(self.x)[observed])
        coefficients, residuals = whitened.regress(values)
        variance = self.inflation * np.sum(residuals**2) / whitened.dof
        return Solution(observed, whitened, coefficients, whitened.inverse_root.T @ residuals, variance)

    @property
    def _white(self) -> Array:
        return self._solution.variance * self.coupling.white

    def _blocks(self, x: Array) -> list[slice]:
        return blocks(len(x), self.y.size * self.y.shape[1] * self.x.shape[1], VALUES_PER_BLOCK)

    def _cross(self, x: Array) -> Array:
        return as_matrix(self.coupling(x, self.x))[:, self._solution.observed]

    def _factors(self, x: Array) -> list[Array]:
        """Factors (k, m, ...) of the variance that the runs remove, and of what the unknown mean adds."""
        factors = self._solution.whitened.explain(self._cross(x), self.coupling.terms(x))
        return [factor.reshape(self.y.shape[1], len(x), factor.shape[1]) for factor in factors]

    def _smooth_covariance(self, x: Array) -> Array:
        """The (m, k, k) covariance at each point, without the white part."""
        covariance = np.tile(self.coupling(self.x[:1], self.x[:1])[..., 0, 0], (len(x), 1, 1))
        for rows in self._blocks(x):
            for sign, factor in zip((-1, 1), self._factors(x[rows]), strict=True):
                covariance[rows] += sign * (factor.transpose(1, 0, 2) @ factor.transpose(1, 2, 0))
        return self._solution.variance * _power(covariance, 1)

    def _covariance_with(self, others: Array) -> Callable[[Array], Array]:
        """From points to their (k · m, k · others) covariance with `others`, without the white part."""
        explained, unsure = (np.concatenate(factor) for factor in self._factors(others))

        def covariance(x: Array) -> Array:
            removed, added = (np.concatenate(factor) for factor in self._factors(x))
            prior = as_matrix(self.coupling(x, others))
            return self._solution.variance * (prior - removed @ explained.T + added @ unsure.T)

        return covariance

    def _anchors(self, count: int, rng: np.random.Generator) -> Array:
        cube = self.coupling.sources[0].model.trend.cube
        anchors = rng.permuted(self.x[rng.integers(len(self.x), size=count)], axis=0)
        anchors[:, cube.numeric] = cube.centre + cube.span * rng.uniform(-0.6, 0.6, (count, len(cube.span)))
        return anchors


def _power(matrices: Array, exponent: float) -> Array:
    """A power of symmetric matrices that round-off may have left with negative eigenvalues."""
    values, vectors = np.linalg.eigh(matrices)
    values = np.maximum(values, 1e-14 * np.abs(values).max(axis=-1, keepdims=True) + 1e-200)
    return (vectors * values[..., None, :] ** exponent) @ np.swapaxes(vectors, -1, -2)
