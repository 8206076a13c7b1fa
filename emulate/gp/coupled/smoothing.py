"""Convolution processes: each output sees the same white noise through a smoothing kernel of its own.

With squared widths u and v along each feature, two such kernels give (Paciorek and Schervish)

    correlation = Π (2·√(uv) / (u + v))^½ · kernel(Σ 2·difference² / (u + v)).
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import special
from scipy.spatial import distance

from emulate.arrays import Array
from emulate.gp.coupled.sources import Pullback, Source
from emulate.gp.objective import Parameters
from emulate.state import storable

# Standard deviations of the normal priors, and bounds in those units.
OFFSET_SPREAD = 2.0
FIELD_SPREAD = 0.7
BOUNDS = (-8.0, 8.0)
MOST_BUMPS = 16
RUNS_PER_BUMP = 4


@storable("smoothed_source")
@dataclass(frozen=True, eq=False)
class SmoothedSource(Source):
    """log squared width(output, x) = offsets[output] + bumps(x) @ field, for each of f features.

    Without bumps, the smoothing is the same everywhere.
    """

    offsets: Array  # (d, f)
    centres: Array  # (bumps, width of the cube)
    field: Array  # (bumps, f)

    @classmethod
    def around(cls, source: Source, x: Array, stationary: bool) -> "SmoothedSource":
        """A source with the same covariance as `source`, and any bumps spread among the runs."""
        unit, width = source.model.cube(x), source.model.features(x).shape[1]
        count = min(MOST_BUMPS, len(np.unique(unit, axis=0)) // RUNS_PER_BUMP)
        centres = unit[:0] if stationary or count < 2 else unit[spread_out(unit, count)]
        offsets, field = np.zeros((source.loadings.shape[1], width)), np.zeros((len(centres), width))
        return cls(source.model, source.loadings, offsets, centres, field)

    def correlation(self, a: Array, b: Array) -> Array:
        squares = self.model.features(a)[:, None] - self.model.features(b)
        squares **= 2
        if len(self.centres):
            overlap, squared, _ = _overlap(self._widths(a), self._widths(b), squares)
            return overlap * self.model.kernel.of_squared(squared)[0]
        # Under constant widths, the order of two outputs does not matter.
        widths = np.exp(self.offsets)
        first, second = np.triu_indices(len(widths))
        inverse = 2 / (widths[first] + widths[second])
        overlap = np.sqrt(inverse * np.sqrt(widths[first] * widths[second])).prod(axis=1)
        pairs = self.model.kernel.of_squared(inverse @ squares.reshape(len(a) * len(b), len(inverse.T)).T)[0]
        pairs *= overlap[:, None]
        number = np.empty((len(widths), len(widths)), dtype=int)
        number[first, second] = number[second, first] = np.arange(len(first))
        return pairs[number].reshape(*number.shape, len(a), len(b))

    def summary(self) -> dict[str, str]:
        return {"smoothing": "varying" if len(self.centres) else "stationary"}

    def vector(self, parameters: Parameters) -> Array:
        standard = np.vstack([self.offsets / OFFSET_SPREAD, self.field / FIELD_SPREAD])
        return np.concatenate([super().vector(parameters), standard.ravel()])

    def with_vector(self, parameters: Parameters, vector: Array) -> Self:
        inherited, own = self._split(vector)
        offsets, field = np.split(own.reshape(len(self.offsets) + len(self.field), -1), [len(self.offsets)])
        source = super().with_vector(parameters, inherited)
        return replace(source, offsets=OFFSET_SPREAD * offsets, field=FIELD_SPREAD * field)

    def bounds(self, parameters: Parameters) -> list[tuple[float, float]]:
        return super().bounds(parameters) + [BOUNDS] * (self.offsets.size + self.field.size)

    def penalty(self, parameters: Parameters, vector: Array) -> tuple[float, Array]:
        inherited, own = self._split(vector)
        value, gradient = super().penalty(parameters, inherited)
        return value + own @ own / 2, np.concatenate([gradient, own])

    def among_runs(self, parameters: Parameters, vector: Array) -> tuple[Array, Pullback]:
        source = self.with_vector(parameters, vector)
        features, from_features = parameters.features(self._split(vector)[0])
        widths = source._widths(parameters.x)
        differences = features[:, None] - features
        squares = differences**2
        overlap, squared, inverse = _overlap(widths, widths, squares)
        smooth, slope = source.model.kernel.of_squared(squared)
        smooth *= overlap
        slope *= overlap

        def pullback(gradient: Array) -> Array:
            by_squared, by_log_overlap = gradient * slope, gradient * smooth
            by_squares = _contract("abij,abijf->ijf", by_squared, inverse)
            by_features = 4 * np.einsum("ijf,ijf->if", by_squares, differences)
            # Each width appears on both sides of a symmetric matrix, hence no halves.
            pull = _contract("abij,abijf->aif", by_log_overlap, inverse) / 2
            pull += _contract("abij,ijf,abijf->aif", by_squared, squares, inverse**2)
            by_log_widths = by_log_overlap.sum(axis=(1, 3))[..., None] / 2 - widths * pull
            by_offsets = OFFSET_SPREAD * by_log_widths.sum(axis=1)
            by_field = FIELD_SPREAD * self._bumps(parameters.x).T @ by_log_widths.sum(axis=0)
            by_model = from_features(by_features, np.einsum("abii->", gradient))
            return np.concatenate([by_model, by_offsets.ravel(), by_field.ravel()])

        return smooth + source.model.nugget * np.eye(len(features)), pullback

    def _split(self, vector: Array) -> list[Array]:
        return np.split(vector, [len(vector) - self.offsets.size - self.field.size])

    def _widths(self, x: Array) -> Array:
        """The (d, m, f) squared widths; (d, 1, f) if they do not vary, which saves most of the work."""
        return np.exp(self.offsets[:, None] + (self._bumps(x) @ self.field if len(self.centres) else 0))

    def _bumps(self, x: Array) -> Array:
        """The (m, bumps) Gaussian bumps, about as wide as they are far apart, with a unit sum of squares."""
        if not len(self.centres):
            return np.empty((len(x), 0))
        apart = np.sort(distance.cdist(self.centres, self.centres, "sqeuclidean"), axis=1)[:, 1].mean()
        closeness = -distance.cdist(self.model.cube(x), self.centres, "sqeuclidean") / apart
        return np.sqrt(special.softmax(closeness, axis=1))


def spread_out(points: Array, count: int) -> Array:
    """The rows of `count` points, each as far as can be from those before it."""
    chosen, gaps = np.zeros(count, dtype=int), np.full(len(points), np.inf)
    for index in range(1, count):
        gaps = np.minimum(gaps, ((points - points[chosen[index - 1]]) ** 2).sum(axis=1))
        gaps[chosen[index - 1]] = -1
        chosen[index] = gaps.argmax()
    return chosen


def _overlap(left: Array, right: Array, squares: Array) -> tuple[Array, Array, Array]:
    """The formula's first factor, its squared distance, and the (d, d, m, n, f) values of 2 / (u + v)."""
    inverse = 2 / (left[:, None, :, None] + right[None, :, None, :])
    own_left, own_right = (widths.prod(axis=-1) ** 0.25 for widths in (left, right))
    overlap = np.sqrt(inverse.prod(axis=-1)) * own_left[:, None, :, None] * own_right[None, :, None, :]
    return overlap, _contract("ijf,abijf->abij", squares, inverse), inverse


def _contract(subscripts: str, *operands: Array) -> Array:
    """`einsum`, by matrix products where the last operand holds widths that do not vary."""
    return np.einsum(subscripts, *operands, optimize=operands[-1].shape[2:4] == (1, 1))
