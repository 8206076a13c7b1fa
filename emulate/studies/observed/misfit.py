"""How far the emulator is from the observations at each point, given everything that is uncertain.

Shapes: m points, o observations, k latents, q axes.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from emulate.arrays import Array, blocks
from emulate.errors import InputError
from emulate.labels.nonlinear import Sampled, pointwise
from emulate.parallel import map_threads, single_threaded
from emulate.strategies.contract import VALUES_PER_BLOCK, Moments, Posterior, dense
from emulate.studies.domain import Domain
from emulate.studies.observed.observations import ROUND_OFF, Observations

POINTS_PER_BLOCK = 1024
# Where moments can only come from draws, a study takes this many at each point.
DRAWS = 48
ANCHORS, ANCHOR_DRAWS = 4, 64
PROPORTION_PROBES = 16
# A decomposition at every point is affordable up to this many axes, and one in all up to this many.
MOST_VARYING_AXES, MOST_AXES = 48, 4000
# The runs show the patterns of the emulator's errors only roughly, and a new run has some of its own. So
# independent noise is added: this multiple of its typical variance, if there are as many patterns as runs.
UNSEEN_MULTIPLE = 4.0
# This share of the emulator's error looks just like a change in the inputs, and so never averages out.
MIMICKING_SHARE = 0.1
# The emulator's error is larger or smaller than expected in all outputs at once: a log-normal factor.
SCALE_SPREAD = 0.8
_STEPS = np.linspace(-3.5, 3.5, 15)
SCALES = np.exp(SCALE_SPREAD * _STEPS - SCALE_SPREAD**2 / 2)
LOG_WEIGHTS = special.log_softmax(-(_STEPS**2) / 2)


class Axes(NamedTuple):
    """Misfits along axes on which the emulator's errors are uncorrelated and all others have variance 1."""

    squares: Array  # (m, q)
    variances: Array  # (m, q) the emulator's
    leftover: Array | float  # (m,) the squared misfit off those axes

    def distance(self, scale: float = 1.0) -> Array:
        """The squared Mahalanobis distance, if the emulator's variance is `scale` times what it says."""
        return self.leftover + (self.squares / (1 + scale * self.variances)).sum(axis=1)

    def log_likelihood(self) -> Array:
        """The log density of the observations, up to a constant, averaged over the size of the error."""
        terms = [self.distance(scale) + np.log1p(scale * self.variances).sum(axis=1) for scale in SCALES]
        return special.logsumexp(LOG_WEIGHTS[:, None] - np.array(terms) / 2, axis=0)


class Whitener:
    """Makes errors of covariance diag(variance) + factorᵀ factor independent, with variance 1."""

    def __init__(self, variance: Array, factor: Array) -> None:
        self.scale = variance**-0.5
        _, singular, self.axes = np.linalg.svd(factor * self.scale, full_matrices=False)
        self.shrinkage = 1 - (1 + singular**2) ** -0.5

    def __call__(self, rows: Array) -> Array:
        scaled = rows * self.scale
        return scaled - (scaled @ self.axes.T * self.shrinkage) @ self.axes


@dataclass(frozen=True, eq=False)
class Misfit:
    """A posterior of the observed outputs alone, beside the observations."""

    posterior: Posterior
    observations: Observations
    probes: Array  # points from all over the space
    runs: int  # that the emulator was trained on

    @classmethod
    def of(cls, domain: Domain, observations: Observations) -> "Misfit":
        """From the domain's posterior of all outputs."""
        observed = domain.posterior.select(observations.columns)
        if isinstance(observed, Sampled):
            observed = replace(observed, draws=min(observed.draws, DRAWS))
        return cls(observed, observations, domain.probes(), domain.runs)

    def moments(self, x: Array) -> Moments:
        """The (m, o) means and variances of the observed outputs."""
        return self.posterior.marginals(x)

    def squared_scores(self, x: Array) -> Array:
        """The (m, o) squared implausibility of each observation alone."""
        misses, variance = self.moments(x)
        misses -= self.observations.values
        variance += self.observations.variance
        misses *= misses
        misses /= variance
        return misses

    def distance(self, x: Array) -> Array:
        """The (m,) squared Mahalanobis distance of all observations together."""
        return self.in_blocks(lambda part: self.axes(part).distance(), x)

    def log_likelihood(self, x: Array) -> Array:
        """The (m,) log likelihood, up to a constant."""
        return self.in_blocks(lambda part: self.axes(part).log_likelihood(), x)

    def in_blocks(self, function: Callable[[Array], Array], x: Array) -> Array:
        """One value for each point, in bounded working memory."""
        parts = blocks(
            len(x), max(len(self.observations), VALUES_PER_BLOCK // POINTS_PER_BLOCK), VALUES_PER_BLOCK
        )
        with single_threaded():
            values = map_threads(lambda rows: function(x[rows]), parts, description="Comparing")
        return np.concatenate([np.empty(0), *values])

    @cached_property
    def axes(self) -> Callable[[Array], Axes]:
        """The misfit at any points, in the cheapest form that suits the posterior's structure."""
        posterior, observations = self.posterior, self.observations
        with single_threaded():
            if not posterior.gaussian:
                return self._anchored()
            shared = np.vstack([observations.patterns, posterior.remainder])
            probed = posterior.latent(self.probes[:PROPORTION_PROBES])
            if not shared.any() and _is_diagonal(posterior.basis) and probed.variance.ndim == 2:
                return self._separate
            if not self._is_decomposable:
                raise InputError(
                    f"Shared errors need at most {MOST_AXES:,} latents, and this emulator has "
                    f"{posterior.basis.shape[0]:,}. Fit the default strategy, or leave out patterns=."
                )
            basis, variance = dense(posterior.basis), probed.variance
            shape = np.median(variance if variance.ndim == 2 else np.einsum("mkk->mk", variance), axis=0)
            whiten = self._whitener(np.sqrt(shape)[:, None] * basis, shared)
            basis, target = whiten(basis), whiten(observations.values - posterior.offset)
            if variance.ndim == 2 and (min(basis.shape) > MOST_VARYING_AXES or _is_proportional(variance)):
                return _fixed_axes(posterior, basis, target, shape / (shape.sum() or 1))
            return _varying_axes(posterior, basis, target)

    def with_mimicry(self, centre: Array, below: Array, above: Array) -> "Misfit":
        """The same, with shared errors like the changes from the points `below` to those `above` (p, p).

        They are sized by the emulator's variance at the one point `centre`, which lies between those.
        """
        if not self._is_decomposable:
            return self
        variance = self.moments(centre).variance[0]
        changes = np.nan_to_num(self.moments(above).mean - self.moments(below).mean)
        precision = 1 / (self.observations.variance + variance)
        sizes = np.maximum(changes**2 @ precision, ROUND_OFF**2)
        shifts = changes * np.sqrt(MIMICKING_SHARE * (variance @ precision) / len(changes) / sizes)[:, None]
        patterns = np.vstack([self.observations.patterns, shifts])
        return replace(self, observations=replace(self.observations, patterns=patterns))

    @property
    def _is_decomposable(self) -> bool:
        return not self.posterior.gaussian or min(self.posterior.basis.shape) <= MOST_AXES

    def _whitener(self, errors: Array, shared: Array) -> Whitener:
        """For all errors but the emulator's known ones, whose typical covariance has the factor `errors`."""
        independent = self.observations.independent_variance
        strengths = np.linalg.svd(errors / np.sqrt(independent), compute_uv=False) ** 2
        patterns = (strengths / (1 + strengths)).sum()
        unseen = UNSEEN_MULTIPLE * min(patterns / self.runs, 1) * (errors**2).sum(axis=0)
        return Whitener(independent + unseen, shared)

    def _separate(self, x: Array) -> Axes:
        """Each output has a latent of its own."""
        mean, variance = self.moments(x)
        noise = self.observations.independent_variance
        return Axes((mean - self.observations.values) ** 2 / noise, variance / noise, 0.0)

    def _anchored(self) -> Callable[[Array], Axes]:
        """Nonlinear outputs: their own means, and errors patterned as in draws at the best of the probes."""
        observations = self.observations
        distances = self.in_blocks(lambda x: self.squared_scores(x).sum(axis=1), self.probes)
        anchors = self.probes[np.argsort(distances)[:ANCHORS]]
        draws = pointwise(self.posterior, ANCHOR_DRAWS, np.random.default_rng(0))(anchors)
        errors = np.nan_to_num(draws - draws.mean(axis=0), posinf=0, neginf=0).reshape(-1, len(observations))
        errors /= np.sqrt(len(errors))
        typical = (errors**2).sum(axis=0)
        whiten = self._whitener(errors, observations.patterns)
        _, singular, axes = np.linalg.svd(whiten(errors), full_matrices=False)
        weights = whiten.scale**2 / max(typical @ whiten.scale**2, np.finfo(float).eps)

        def evaluate(x: Array) -> Axes:
            mean, variance = self.moments(x)
            misses = whiten(mean - observations.values)
            along = misses @ axes.T
            leftover = ((misses - along @ axes) ** 2).sum(axis=1)
            return Axes(along**2, np.outer(variance @ weights, singular**2), leftover)

        return evaluate


def _is_diagonal(basis: Array) -> bool:
    """Whether no latent reaches two outputs."""
    return sparse.issparse(basis) and (basis != 0).sum(axis=1).max(initial=0) <= 1


def _is_proportional(variances: Array) -> bool:
    """Whether the latents' (m, k) variances keep the same ratios from point to point."""
    expected = np.outer(variances.sum(axis=1), variances.sum(axis=0))
    return np.allclose(variances * variances.sum(), expected, rtol=1e-8, atol=0)


def project(rows: Array, target: Array) -> tuple[Array, Array, float]:
    """Whitened rows (k, o) and a target (o,) on q axes that span the rows, and the target's squared rest."""
    axes, triangle = np.linalg.qr(rows.T)
    along = target @ axes
    return triangle.T, along, float(((target - axes @ along) ** 2).sum())


def _fixed_axes(posterior: Posterior, basis: Array, target: Array, shape: Array) -> Callable[[Array], Axes]:
    """One decomposition serves every point: exactly so, if only the size of the covariance changes."""
    loadings, along, leftover = project(basis, target)
    _, singular, turn = np.linalg.svd(np.sqrt(shape)[:, None] * loadings, full_matrices=False)
    loadings, along = loadings @ turn.T, turn @ along

    def evaluate(x: Array) -> Axes:
        mean, variance = posterior.latent(x)
        return Axes((mean @ loadings - along) ** 2, np.outer(variance.sum(axis=1), singular**2), leftover)

    return evaluate


def _varying_axes(posterior: Posterior, basis: Array, target: Array) -> Callable[[Array], Axes]:
    """A decomposition at each point, of a matrix no larger than the basis or the observations."""
    loadings, along, leftover = project(basis, target)

    def evaluate(x: Array) -> Axes:
        squares, variances = np.empty((2, len(x), len(along)))
        for rows in blocks(len(x), loadings.size, VALUES_PER_BLOCK):
            mean, variance = posterior.latent(x[rows])
            right = variance[:, :, None] * loadings if variance.ndim == 2 else variance @ loadings
            variances[rows], turns = np.linalg.eigh(loadings.T @ right)
            squares[rows] = np.einsum("mq,mqj->mj", mean @ loadings - along, turns) ** 2
        return Axes(squares, np.maximum(variances, 0), leftover)

    return evaluate
