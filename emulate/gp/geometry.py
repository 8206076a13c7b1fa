"""The learned map from the unit cube to the features between which a kernel measures distance."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.polynomial.legendre import legvander

from emulate.arrays import Array
from emulate.state import storable

RIPPLES = 3
# The warp keeps its formula this far from the centre. A design stops a little short of its ranges, and a
# kink at the last run would spoil the predictions just beyond it.
REACH = 0.62
# Exponents level off here. Where many runs have exactly the same output, as dead vegetation does, the
# likelihood would otherwise grow without limit as the amplitude there goes to zero.
EXPONENT_CAP = 3.0


class Coordinates:
    """Points of the cube, with the parts of the map that do not depend on its parameters."""

    def __init__(self, unit: Array, numbers: int) -> None:
        self.unit = unit
        self.inside = np.clip(unit[:, :numbers], -REACH, REACH)
        self.beyond = unit[:, :numbers] - self.inside

    @cached_property
    def ripples(self) -> Array:
        """Legendre polynomials (m, numbers, RIPPLES) from the cubic up, scaled to slopes that shrink."""
        degree = np.arange(3, 3 + RIPPLES)
        return legvander(2 * self.inside, degree[-1])[..., 3:] * (1.5 / (degree * (degree + 1)))


@storable("geometry")
@dataclass(frozen=True, eq=False)
class Geometry:
    """For p warped inputs w, with z = w · rates and v = w · (rates / |rates| + 1/p):

        features = [z, (z @ directions) · exp(v @ curves)],  amplitude = exp(v @ growth).

    So an input with a small rate has little way in, and many idle inputs cannot add up to a chance
    pattern. Parts not in use are empty. The same class holds the gradient for these parameters.
    """

    log_rates: Array  # (p,) minus the logarithms of the lengths
    bends: Array  # (numbers,) each number u becomes expm1(a·u)/a
    ripples: Array  # (numbers, RIPPLES) polynomials added to u before that
    directions: Array  # (p, count)
    curves: Array  # (p, count)
    growth: Array  # (p,)

    def __call__(self, unit: Array) -> Array:
        """Coordinates (m, p) to features (m, p + count)."""
        return self.with_pullback(self.coordinates(unit))[0]

    def amplitude(self, unit: Array) -> Array:
        """The (m,) standard deviation of the process, relative to that at the centre of the cube."""
        return self.with_pullback(self.coordinates(unit))[1] if self.growth.size else np.ones(len(unit))

    def coordinates(self, unit: Array) -> Coordinates:
        """Points, ready for any geometry of this shape."""
        return Coordinates(unit, len(self.bends))

    def with_pullback(self, at: Coordinates) -> tuple[Array, Array, Callable[..., "Geometry"]]:
        """Features and amplitude, and the chain rule from gradients for the features and log amplitude.

        Well outside the cube, the warp continues as a straight line.
        """
        width, numbers = at.unit.shape[1], len(self.bends)
        warped = at.unit
        if numbers:
            # The warp tends to the identity at zero, where its formula divides by zero.
            bends = np.where(np.abs(self.bends) < 1e-7, 1e-7, self.bends)
            rippled = at.inside
            if self.ripples.size:
                rippled = rippled + np.einsum("mpj,pj->mp", at.ripples, self.ripples)
            bent = np.expm1(rippled * bends) / bends
            stretch = 1 + bent * bends
            warped = np.hstack([bent + stretch * at.beyond, at.unit[:, numbers:]])
        rates = np.exp(self.log_rates)
        shares = rates / np.sqrt(rates @ rates)
        relevance = shares + 1 / max(width, 1)
        axial, relevant = warped * rates, warped * relevance
        curving = _capped_exp(relevant @ self.curves) if self.curves.size else 1.0
        oblique = axial @ self.directions * curving
        amplitude = _capped_exp(relevant @ self.growth) if self.growth.size else np.ones(len(axial))

        def pullback(by_features: Array, by_log_amplitude: Array | None = None) -> Geometry:
            by_oblique = by_features[:, width:] * curving
            by_axial = by_features[:, :width] + by_oblique @ self.directions.T
            by_relevant = np.zeros_like(relevant)
            by_bends, by_ripples, by_curves, by_growth = (
                self.bends,
                self.ripples,
                self.curves,
                0 * self.growth,
            )
            if self.curves.size:
                by_exponent = by_features[:, width:] * oblique * _cap_slope(curving)
                by_curves = relevant.T @ by_exponent
                by_relevant += by_exponent @ self.curves.T
            if self.growth.size and by_log_amplitude is not None:
                by_exponent = by_log_amplitude * _cap_slope(amplitude)
                by_growth = by_exponent @ relevant
                by_relevant += by_exponent[:, None] * self.growth
            if numbers:
                by_warped = (by_axial * rates + by_relevant * relevance)[:, :numbers]
                by_rippled = by_warped * stretch * (1 + bends * at.beyond)
                by_bends = (by_rippled * rippled - by_warped * bent).sum(axis=0) / bends
                if self.ripples.size:
                    by_ripples = np.einsum("mp,mpj->pj", by_rippled, at.ripples)
            by_shares = np.einsum("mp,mp->p", by_relevant, warped) * shares
            by_rates = np.einsum("mp,mp->p", by_axial, axial) + by_shares - shares**2 * by_shares.sum()
            return Geometry(by_rates, by_bends, by_ripples, axial.T @ by_oblique, by_curves, by_growth)

        return np.hstack([axial, oblique]) if oblique.size else axial, amplitude, pullback

    def vector(self) -> Array:
        """All parameters in one flat array, with the log rates first."""
        return np.concatenate([part.ravel() for part in vars(self).values()])

    def with_vector(self, vector: Array) -> "Geometry":
        """A geometry of this shape, with the parameters at the start of `vector`."""
        parts, first = [], 0
        for part in vars(self).values():
            parts.append(vector[first : first + part.size].reshape(part.shape))
            first += part.size
        return Geometry(*parts)

    def filled(self, values: dict[str, float]) -> Array:
        """A vector that holds, for each parameter, the value named after its part."""
        return np.concatenate([np.full(part.size, values[name]) for name, part in vars(self).items()])


def _capped_exp(exponent: Array) -> Array:
    """Unlike tanh, this cap leaves moderate exponents all but untouched."""
    return np.exp(exponent / (1 + np.square((exponent / EXPONENT_CAP) ** 2)) ** 0.25)


def _cap_slope(value: Array | float) -> Array:
    """The derivative of log `_capped_exp` where that function has this value."""
    return np.abs(1 - np.square((np.log(value) / EXPONENT_CAP) ** 2)) ** 1.25
