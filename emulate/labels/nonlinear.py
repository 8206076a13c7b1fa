"""Posteriors whose outputs are a nonlinear function of another posterior's."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse

from emulate.arrays import Array, blocks
from emulate.errors import InputError
from emulate.labels.messages import warn
from emulate.labels.transforms.link import Link
from emulate.parallel import map_threads
from emulate.state import storable
from emulate.strategies.contract import VALUES_PER_BLOCK, Functions, Moments, Posterior

COVARIANCE_DRAWS = 2000


@dataclass(frozen=True, eq=False, kw_only=True)
class Mapped(Posterior):
    """outputs = apply(the outputs of `inner`). The latents are the outputs themselves."""

    inner: Posterior
    gaussian: ClassVar[bool] = False

    @classmethod
    def around(cls, inner: Posterior, outputs: int, **fields: Any) -> Self:
        """The posterior with this many outputs."""
        return cls(inner=inner, **_identity(outputs), **fields)

    @abstractmethod
    def apply(self, values: Array) -> Array:
        """The inner posterior's outputs (..., d) as this one's."""

    def marginals(self, x: Array) -> Moments:
        return self.latent(x)

    def latent_covariance(self, x: Array, weights: Array) -> Array:
        used = np.flatnonzero(weights)
        totals = self.select(used).sample(x, COVARIANCE_DRAWS, np.random.default_rng(0)) @ weights[used]
        return np.atleast_2d(np.cov(totals, rowvar=False))

    def deviations(self, count: int, rng: np.random.Generator) -> Functions:
        functions = self.functions(count, rng)
        return lambda x: functions(x) - self.latent_mean(x)

    def sample(self, x: Array, count: int, rng: np.random.Generator) -> Array:
        # The inner outputs may be a large field and these a single number, so draw a few at a time.
        parts = blocks(count, len(x) * len(self.inner.offset), 8 * VALUES_PER_BLOCK)
        return np.concatenate(
            [self.apply(self.inner.sample(x, part.stop - part.start, rng)) for part in parts]
        )

    def functions(self, count: int, rng: np.random.Generator) -> Functions:
        inner = self.inner.functions(count, rng)

        def evaluate(x: Array) -> Array:
            parts = blocks(len(x), count * len(self.inner.offset), VALUES_PER_BLOCK) or [slice(0)]
            return np.concatenate([self.apply(inner(x[rows])) for rows in parts], axis=1)

        return evaluate

    def summary(self) -> dict[str, Any]:
        return self.inner.summary()


@storable("transformed_posterior")
@dataclass(frozen=True, eq=False, kw_only=True)
class Transformed(Mapped):
    """`inner` models `link.forward(outputs)`. Marginal moments and quantiles are exact."""

    link: Link

    @classmethod
    def of(cls, inner: Posterior, link: Link) -> "Transformed":
        """The exponential of a Student-t has no mean, so `inner` becomes a Gaussian of equal variance."""
        return cls.around(replace(inner, dof=np.inf), len(link.kinds), link=link)

    def apply(self, values: Array) -> Array:
        return self.link.backward(values)

    def latent(self, x: Array) -> Moments:
        mean, variance = self.inner.marginals(x)
        for rows in blocks(*mean.shape):
            mean[rows], variance[rows] = self.link.moments(Moments(mean[rows], variance[rows]))
        return Moments(mean, variance)

    def quantile(self, x: Array, q: float, marginals: Moments) -> Array:
        return self.apply(self.inner.quantile(x, q, self.inner.marginals(x)))

    def leave_one_out(self) -> Moments:
        return self.link.moments(self.inner.expand(self.inner.leave_one_out()))

    def select(self, columns: Array) -> "Transformed":
        return self.of(self.inner.select(columns), self.link.select(columns))


@storable("sampled_posterior")
@dataclass(frozen=True, eq=False, kw_only=True)
class Sampled(Mapped):
    """Any function of the inner outputs. Every point uses the same random numbers, so results are smooth."""

    function: Callable[[Array], Array]  # from runs (m, d) to their derived values (m, e)
    columns: Array  # which of the e values are outputs
    linear: bool  # if so, only the spread needs draws
    draws: int
    seed: int

    def apply(self, values: Array) -> Array:
        derived = self.function(values.reshape(-1, values.shape[-1]))[:, self.columns]
        return derived.reshape(*values.shape[:-1], len(self.columns))

    def latent(self, x: Array) -> Moments:
        mean, variance = self._summarise(x, _mean_and_variance)
        return Moments(self.latent_mean(x) if self.linear else mean, variance)

    def latent_mean(self, x: Array) -> Array:
        if not self.linear:
            return self.latent(x).mean
        parts = blocks(len(x), len(self.inner.offset), VALUES_PER_BLOCK) or [slice(0)]
        return np.vstack([self.apply(self.inner.marginals(x[rows]).mean) for rows in parts])

    def quantile(self, x: Array, q: float, marginals: Moments) -> Array:
        return self._summarise(x, lambda draws: [_quantile(draws, q)])[0]

    def leave_one_out(self) -> Moments:
        raise InputError(
            "Leave-one-out has a closed form only for linear functions of Gaussian outputs, and these are "
            "derived from draws. Cross-validate with validate(), or give validation runs."
        )

    def select(self, columns: Array) -> "Sampled":
        return replace(self, columns=self.columns[columns], **_identity(len(self.columns[columns])))

    def _summarise(self, x: Array, statistics: Callable[[Array], list[Array]]) -> Array:
        draw = pointwise(self, self.draws, np.random.default_rng(self.seed))
        width = self.draws * max(len(self.inner.offset), len(self.offset))
        parts = blocks(len(x), width, VALUES_PER_BLOCK) or [slice(0)]
        results = map_threads(lambda rows: statistics(draw(x[rows])), parts, description="Sampling")
        return np.concatenate(results, axis=1)


def pointwise(posterior: Posterior, count: int, rng: np.random.Generator) -> Functions:
    """Draws (count, m, d) that are joint over the outputs at each point, but say nothing across points."""
    if isinstance(posterior, Mapped):
        inner = pointwise(posterior.inner, count, rng)
        return lambda x: posterior.apply(inner(x))
    if not posterior.gaussian:
        return posterior.functions(count, rng)
    width = posterior.basis.shape[0]
    normals = _balanced_normals(count, width + len(posterior.remainder), posterior, rng)
    fixed = (posterior.offset + normals[:, width:] @ posterior.remainder)[:, None]

    def evaluate(x: Array) -> Array:
        mean, variance = posterior.latent(x)
        if variance.ndim == 2:
            latents = mean + normals[:, None, :width] * np.sqrt(variance)
        else:
            values, vectors = np.linalg.eigh(variance)
            root = (vectors * np.sqrt(np.maximum(values, 0))[:, None]) @ vectors.mT
            latents = mean + (normals[:, :width] @ root).transpose(1, 0, 2)
        outputs = latents.reshape(count * len(x), width) @ posterior.basis
        return outputs.reshape(count, len(x), len(posterior.offset)) + fixed

    return evaluate


def _balanced_normals(count: int, width: int, posterior: Posterior, rng: np.random.Generator) -> Array:
    """Student-t draws whose sample mean is zero and, as far as their count allows, whose covariance is I."""
    normals = rng.standard_normal((count, width)) * posterior.tails(count, rng)[:, 0]
    normals -= normals.mean(axis=0)
    leading = min(width, count // 2)
    normals[:, :leading] = np.linalg.qr(normals[:, :leading])[0]
    return normals / normals.std(axis=0)


def _identity(outputs: int) -> dict[str, Any]:
    basis = sparse.eye_array(outputs, format="csr")
    return {"offset": np.zeros(outputs), "basis": basis, "remainder": np.zeros((0, outputs))}


def _defined(draws: Array) -> Any:
    """The draws, with those masked for which the function is undefined, as the log of a negative is."""
    warn(
        "The derived function is NaN or infinite for some of the emulator's draws, which were left out. "
        "Declare bounds= on the outputs, so that every draw is in the function's domain."
    )
    return np.ma.masked_invalid(draws)


def _mean_and_variance(draws: Array) -> list[Array]:
    values = draws if np.isfinite(draws).all() else _defined(draws)
    return [np.ma.filled(values.mean(axis=0), np.nan), np.ma.filled(values.var(axis=0), np.nan)]


def _quantile(draws: Array, q: float) -> Array:
    if np.isfinite(draws).all():
        return np.quantile(draws, q, axis=0, method="hazen")
    return np.nanquantile(_defined(draws).filled(np.nan), q, axis=0, method="hazen")
