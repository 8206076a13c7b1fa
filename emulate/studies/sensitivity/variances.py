"""The parts of each output's variance that groups of inputs explain, by pick-and-freeze sampling.

Two samples A and B are evaluated, and hybrids of them: ABᵢ is A with group i taken from B. Every
partial variance is then a mean of products, which can be summed on the latents and expanded only once.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from emulate.arrays import Array, blocks
from emulate.errors import InputError
from emulate.labels.nonlinear import Mapped
from emulate.parallel import map_threads, single_threaded
from emulate.strategies.contract import VALUES_PER_BLOCK, Functions, Posterior, dense

BATCHES = 8
CENTRING_POINTS = 512
# The emulator's part of an interval is a difference on common points, so it needs few of them.
DRAWN_POINTS = 128
# An emulator that steps through time has no mean but that of its draws.
CENTRAL_DRAWS = 4
# An output that moves by less than this share of its size shows only round-off.
ROUND_OFF = 1e-10
MOST_VALUES = 500_000_000


@dataclass(frozen=True, eq=False)
class Response:
    """outputs = offset + coefficients @ basis, where the coefficients follow `posterior`."""

    posterior: Posterior
    offset: Array
    basis: Array | None  # None if the coefficients are the outputs themselves

    @classmethod
    def of(cls, posterior: Posterior) -> "Response":
        """In the latents and the remainder's noise, where those are much fewer than the outputs."""
        latents, outputs = posterior.basis.shape
        width = latents + len(posterior.remainder)
        if not posterior.gaussian or not 0 < 2 * width < outputs:
            return cls(posterior, np.zeros(outputs), None)
        own = np.eye(width)
        inner = replace(posterior, offset=np.zeros(width), basis=own[:latents], remainder=own[latents:])
        return cls(inner, posterior.offset, np.vstack([dense(posterior.basis), posterior.remainder]))

    @property
    def width(self) -> int:
        return len(self.posterior.offset)

    def outputs(self, coefficients: Array) -> Array:
        """Coefficients (..., k) as outputs (..., d)."""
        return coefficients if self.basis is None else self.offset + coefficients @ self.basis

    def products(self, left: Array, right: Array) -> Array:
        """Sums over n of the products of coefficients (..., n, k), in the form that `expand` takes."""
        return np.einsum("...nk,...nk->...k", left, right) if self.basis is None else left.mT @ right

    def expand(self, products: Array) -> Array:
        """Those sums (terms, ...) for each output (terms, d)."""
        if (basis := self.basis) is None:
            return products
        stacked = products.reshape(-1, self.width)

        def part(columns: slice) -> Array:
            rows = (stacked @ basis[:, columns]).reshape(len(products), self.width, -1)
            return np.einsum("tkd,kd->td", rows, basis[:, columns])

        return np.hstack(map_threads(part, blocks(basis.shape[1], len(stacked), VALUES_PER_BLOCK)))


def central(posterior: Posterior, seed: int) -> Callable[[Array], Array]:
    """The best estimate as a function. A transform or derived function is applied to that of its argument."""
    if isinstance(posterior, Mapped):
        inner = central(posterior.inner, seed)
        # The inner outputs may be a large field and these a single number.
        width = len(posterior.inner.offset)
        return lambda x: np.vstack(
            [posterior.apply(inner(x[rows])) for rows in blocks(len(x), width, VALUES_PER_BLOCK)]
        )
    if posterior.gaussian:
        return lambda x: posterior.latent_mean(x) @ posterior.basis + posterior.offset
    draws = posterior.functions(CENTRAL_DRAWS, np.random.default_rng(seed))
    return lambda x: draws(x).mean(axis=0)


class Terms(NamedTuple):
    """The hybrids to evaluate, and the products of their values. The first two sum to twice the variance."""

    from_b: Array  # (hybrids, p) which inputs each takes from B; A and B themselves come first
    left: Array  # (terms, hybrids) the weight of each hybrid in one factor
    right: Array  # the same for the other factor

    @classmethod
    def single(cls, groups: Array) -> "Terms":
        """For (g, p) memberships: Saltelli's first-order terms, then Jansen's total ones."""
        a, b, *hybrids = np.eye(2 + len(groups))
        changes = [hybrid - a for hybrid in hybrids]
        left = [a, b, *(b for _ in groups), *(change / 2 for change in changes)]
        return cls(_after_a_and_b(groups), np.array(left), np.array([a, b, *changes, *changes]))

    @classmethod
    def pairs(cls, groups: Array) -> "Terms":
        """Each pair's interaction. BAᵢ and ABⱼ share both groups, and the differences remove each alone."""
        a, b, *hybrids = np.eye(2 + 2 * len(groups))
        pairs = list(combinations(range(len(groups)), 2))
        left = [a, b, *(hybrids[len(groups) + i] - b for i, _ in pairs)]
        right = [a, b, *(hybrids[j] - a for _, j in pairs)]
        return cls(_after_a_and_b(np.vstack([groups, ~groups])), np.array(left), np.array(right))


def _after_a_and_b(from_b: Array) -> Array:
    return np.vstack([np.zeros_like(from_b[:1]), np.ones_like(from_b[:1]), from_b])


@dataclass(frozen=True, eq=False)
class Decomposition:
    """Sobol indices (terms, d + v): of the d outputs, then of v weighted sums of their variances."""

    response: Response
    a: Array  # (n, p), in batches that are each evenly spread
    b: Array
    terms: Terms
    pooling: Any  # (d, v) sparse weights
    draws: int
    seed: int

    def __post_init__(self) -> None:
        kept = (BATCHES + self.draws) * self.response.width ** (1 if self.response.basis is None else 2)
        if (values := len(self.terms.left) * (kept + len(self.response.offset))) > MOST_VALUES:
            raise InputError(
                f"These indices would take {8 * values / 1e9:.0f} GB. Put inputs together with groups=, "
                "or derive() the outputs that you need."
            )

    @cached_property
    def variance(self) -> Array:
        """The (d + v,) variance over the space, which is exactly zero for a constant."""
        return self.with_pooled(self._parts[:2].mean(axis=0, keepdims=True))[0]

    @cached_property
    def indices(self) -> Array:
        """NaN for constants. Sampling noise may leave an index slightly outside 0 to 1."""
        return self._shares(self._parts)

    @cached_property
    def errors(self) -> Array:
        """The standard error of each index: Monte Carlo error and the emulator's own, together."""
        # Batches of a Sobol sequence make up for each other's errors, so this errs on the wide side.
        indices = self.indices
        squares = sum((self._shares(self.response.expand(sums)) - indices) ** 2 for sums in self._batches)
        variance = squares / (BATCHES * (BATCHES - 1))
        if self.draws:
            functions = self.response.posterior.functions(self.draws, np.random.default_rng(self.seed))
            rows = slice(0, min(DRAWN_POINTS, len(self.a)))
            drawn = self._sums(
                lambda x: np.vstack([self._central(x)[None], functions(x)]), rows, 1 + self.draws
            )
            others = (self._shares(self.response.expand(sums)) for sums in drawn)
            best = next(others)
            variance += sum((other - best) ** 2 for other in others) / self.draws
        return np.sqrt(variance)

    @cached_property
    def _central(self) -> Callable[[Array], Array]:
        return central(self.response.posterior, self.seed)

    @cached_property
    def _centre(self) -> Array:
        """Products of values far from zero would be mostly noise."""
        x = self.a[:CENTRING_POINTS]
        with single_threaded():
            parts = blocks(len(x), self.response.width, VALUES_PER_BLOCK)
            return np.sum([self._central(x[rows]).sum(axis=0) for rows in parts], axis=0) / len(x)

    @cached_property
    def _batches(self) -> list[Array]:
        size = len(self.a) // BATCHES
        batches = [slice(start, start + size) for start in range(0, len(self.a), size)]
        # Both are made here, once, before the threads need them.
        central, _ = self._central, self._centre
        return map_threads(
            lambda rows: self._sums(lambda x: central(x)[None], rows)[0], batches, description="Sampling"
        )

    @cached_property
    def _parts(self) -> Array:
        parts = self.response.expand(reduce(np.add, self._batches)) / len(self.a)
        constant = parts[:2].mean(axis=0) <= (ROUND_OFF * self.response.outputs(self._centre)) ** 2
        return np.where(constant, 0, parts)

    def _sums(self, functions: Functions, rows: slice, count: int = 1) -> Array:
        """For each of `count` functions, the sums of every term's products over some rows of the samples."""
        a, b, (from_b, left, right) = self.a[rows], self.b[rows], self.terms
        total: Any = 0
        with single_threaded():
            for part in blocks(len(a), count * len(left) * self.response.width, VALUES_PER_BLOCK):
                x = np.where(from_b[:, None], b[part], a[part])
                values = functions(x.reshape(-1, x.shape[2])) - self._centre
                if not np.isfinite(values).all():
                    raise InputError(
                        "The derived function is NaN or infinite in part of the space. "
                        "Narrow the space, or declare bounds= that keep the outputs in the function's domain."
                    )
                values = values.reshape(count, len(from_b), -1)
                shape = (count, len(left), x.shape[1], self.response.width)
                total += self.response.products(
                    (left @ values).reshape(shape), (right @ values).reshape(shape)
                )
        return total

    def with_pooled(self, parts: Array) -> Array:
        """Rows of d values, each followed by its v weighted means."""
        return np.hstack([parts, parts @ self.pooling])

    def _shares(self, parts: Array) -> Array:
        pooled = self.with_pooled(parts)
        # A small batch may miss the corner in which alone an output varies.
        variance = np.maximum(pooled[:2].mean(axis=0), ROUND_OFF * self.variance)
        return np.clip(pooled[2:] / np.where(self.variance > 0, variance, np.nan), -1, 2)


def pooling_matrix(variables: Array, weights: Array, count: int) -> Any:
    """The (d, v) matrix that takes the weighted mean over each variable's outputs."""
    totals = np.bincount(variables, weights, count)
    shares = weights / np.where(totals > 0, totals, 1)[variables]
    return sparse.csr_array((shares, (np.arange(len(variables)), variables)), shape=(len(variables), count))
