"""Functions as weighted sums of features: the inputs, a constant, and a reduced-rank expansion of a GP.

Everything is batched over c members of an ensemble, each with a basis of its own.
Shapes: n points, i inputs, m features of the GP, f = i + 1 + m features in all, r functions.
With weights of unit variance, the GP's features approximate a kernel of unit variance.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from emulate.arrays import Array
from emulate.gp.kernels import KERNELS, Kernel
from emulate.state import storable


@dataclass(frozen=True, eq=False)
class Basis(ABC):
    """The features of points (c, n, i) in standard units."""

    @classmethod
    @abstractmethod
    def covering(cls, points: Array, size: int, kernel: str, length: float, rng: np.random.Generator) -> Self:
        """About `size` features of the GP for each member, for use near its `points`."""

    @abstractmethod
    def _curved(self, points: Array) -> Array:
        """The (c, n, m) features of the GP."""

    @abstractmethod
    def _curved_slopes(self, points: Array, weights: Array) -> Array:
        """The (c, n, r, i) slopes of their sums with `weights` (c, r, m)."""

    def __call__(self, points: Array) -> Array:
        """The (c, n, f) features."""
        return np.concatenate([points, np.ones((*points.shape[:2], 1)), self._curved(points)], axis=-1)

    def slopes(self, points: Array, weights: Array) -> Array:
        """The (c, n, r, i) slopes of the functions with `weights` (c, r, f)."""
        inputs = points.shape[-1]
        return weights[:, None, :, :inputs] + self._curved_slopes(points, weights[..., inputs + 1 :])

    def take(self, members: Array) -> Self:
        """The bases of some members."""
        return replace(self, **{name: own[members] for name, own in vars(self).items() if np.ndim(own)})


@storable("fourier_basis")
@dataclass(frozen=True, eq=False)
class FourierBasis(Basis):
    """Cosines and sines at frequencies that divide the kernel's spectrum, most finely in its tail."""

    frequencies: Array  # (c, i, m), each twice
    heights: Array  # (c, 1, m) the root of the share of the spectrum that each stands for

    @classmethod
    def covering(cls, points: Array, size: int, kernel: str, length: float, rng: np.random.Generator) -> Self:
        (members, _, inputs), pairs = points.shape, (size + 1) // 2
        directions = rng.standard_normal((members, inputs, pairs))
        tails = (np.arange(pairs) + 0.5) / pairs
        radii = KERNELS[kernel].radii(tails**3, inputs) / length
        heights = np.tile(tails / np.linalg.norm(tails), (members, 1, 1))
        frequencies = directions * radii / np.linalg.norm(directions, axis=1, keepdims=True)
        return cls(np.repeat(frequencies, 2, axis=2), np.repeat(heights, 2, axis=2))

    def _curved(self, points: Array, shift: float = 0.0) -> Array:
        phases = (shift + np.arange(self.frequencies.shape[2]) % 2) * np.pi / 2
        return self.heights * np.cos(points @ self.frequencies + phases)

    def _curved_slopes(self, points: Array, weights: Array) -> Array:
        return _weighted_sums(self._curved(points, shift=1.0), weights, self.frequencies.mT)


@storable("inducing_basis")
@dataclass(frozen=True, eq=False)
class InducingBasis(Basis):
    """The GP's mean given its values at inducing points. The weights are those values, whitened."""

    kernel: str
    length: float
    centres: Array  # (c, m, i) in lengths
    whitener: Array  # (c, m, m)

    @classmethod
    def covering(cls, points: Array, size: int, kernel: str, length: float, rng: np.random.Generator) -> Self:
        """Each inducing point is drawn from among the points farthest from those before it."""
        members = np.arange(len(points))
        centres, distance = np.empty((len(points), size, points.shape[2])), np.full(points.shape[:2], 1e300)
        for number in range(size):
            centres[:, number] = points[
                members, (distance * rng.uniform(0.3, 1, distance.shape)).argmax(axis=1)
            ]
            np.minimum(distance, ((points - centres[:, number, None]) ** 2).sum(axis=-1), out=distance)
        centres /= length
        root = np.linalg.cholesky(KERNELS[kernel](centres, centres) + 1e-6 * np.eye(size))
        return cls(kernel, length, centres, np.ascontiguousarray(np.linalg.inv(root).mT))

    def _curved(self, points: Array) -> Array:
        return KERNELS[self.kernel](points / self.length, self.centres) @ self.whitener

    def _curved_slopes(self, points: Array, weights: Array) -> Array:
        points, weights = points / self.length, weights @ self.whitener.mT
        slope = KERNELS[self.kernel].with_slope(points, self.centres)[1]
        towards = _weighted_sums(slope, weights, self.centres)
        return 2 / self.length * ((slope @ weights.mT)[..., None] * points[:, :, None] - towards)


BASES: dict[str, type[Basis]] = {"inducing": InducingBasis, "fourier": FourierBasis}


def expansion_slopes(kernel: Kernel, points: Array, centres: Array, pulls: Array) -> tuple[Array, Array]:
    """The kernel between points (..., n, i) and centres, and the (..., n, r, i) slopes of that @ `pulls`."""
    correlation, slope = kernel.with_slope(points, centres)
    towards = _weighted_sums(slope, pulls.mT, centres)
    return correlation, 2 * ((slope @ pulls)[..., None] * points[..., None, :] - towards)


def _weighted_sums(values: Array, weights: Array, vectors: Array) -> Array:
    """Σₘ values[c, n, m] · weights[c, r, m] · vectors[c, m, i], as one matrix product."""
    products = weights.mT[..., None] * vectors[..., None, :]
    sums = values @ products.reshape(*products.shape[:-2], -1)
    return sums.reshape(*sums.shape[:-1], *products.shape[-2:])
