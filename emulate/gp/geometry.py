"""The learned map from the unit cube to the features between which a kernel measures distance."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from emulate.arrays import Array
from emulate.state import storable


@storable("geometry")
@dataclass(frozen=True, eq=False)
class Geometry:
    """features = [warped / lengths, warped @ directions], for p columns of the cube.

    The same class holds a gradient with respect to these parameters.
    """

    log_rates: Array  # (p,) minus the logarithms of the lengths
    bends: Array  # (numeric inputs,) strength of each warp; empty for no warp
    directions: Array  # (p, count)

    def __call__(self, unit: Array) -> Array:
        """Coordinates (m, p) to features (m, p + count)."""
        return self._project(self.warped(unit))

    def warped(self, unit: Array) -> Array:
        """Each number u becomes expm1(a·u)/a, and continues as a straight line outside the cube."""
        count = len(self.bends)
        if not count:
            return unit
        inside = np.clip(unit[:, :count], -0.5, 0.5)
        bends = self._nonzero_bends()
        growth = np.expm1(inside * bends)
        warped = unit.copy()
        warped[:, :count] = growth / bends + (growth + 1) * (unit[:, :count] - inside)
        return warped

    def with_pullback(self, unit: Array) -> tuple[Array, Callable[[Array], "Geometry"]]:
        """Features, and the chain rule from a gradient with respect to them to one for the parameters."""
        warped = self.warped(unit)
        features = self._project(warped)
        width, count = unit.shape[1], len(self.bends)

        def pullback(gradient: Array) -> Geometry:
            axial, oblique = gradient[:, :width], gradient[:, width:]
            by_bend = self.bends
            if count:
                by_warped = axial * np.exp(self.log_rates) + oblique @ self.directions.T
                bends, raw, bent = self._nonzero_bends(), unit[:, :count], warped[:, :count]
                inside = np.clip(raw, -0.5, 0.5)
                slope = np.exp(inside * bends)
                change = (slope * raw - bent) / bends + slope * inside * (raw - inside)
                by_bend = np.einsum("np,np->p", by_warped[:, :count], change)
            return Geometry(np.einsum("np,np->p", axial, features[:, :width]), by_bend, warped.T @ oblique)

        return features, pullback

    def vector(self) -> Array:
        """All parameters in one flat array."""
        return np.concatenate([self.log_rates, self.bends, self.directions.ravel()])

    def with_vector(self, vector: Array) -> "Geometry":
        """A geometry of this shape, with the parameters at the start of `vector`."""
        width, bent = len(self.log_rates), len(self.log_rates) + len(self.bends)
        directions = vector[bent : bent + self.directions.size].reshape(self.directions.shape)
        return Geometry(vector[:width], vector[width:bent], directions)

    def _project(self, warped: Array) -> Array:
        axial = warped * np.exp(self.log_rates)
        return np.hstack([axial, warped @ self.directions]) if self.directions.size else axial

    def _nonzero_bends(self) -> Array:
        """The warp tends to the identity at zero, where its formula divides by zero."""
        return np.where(np.abs(self.bends) < 1e-7, 1e-7, self.bends)
