"""Priors on the hyperparameters, which keep a flexible geometry from fitting chance patterns."""

from dataclasses import dataclass

import numpy as np

from emulate.arrays import Array
from emulate.gp.geometry import Geometry

ROBUST_POWER = 0.2
# Standard deviations of normal priors around zero, which is the plain geometry.
SPREADS = {"log_rates": np.inf, "bends": 1.5, "ripples": 0.2, "directions": 1.5, "curves": 0.7, "growth": 0.7}
# Beyond this many inputs, the prior variance of directions and curves is shared out among them.
FEW_INPUTS = 10
# With fewer runs than this for each input, fits are held ever closer to equal lengths and a plain geometry.
ENOUGH_RUNS = 6
# How far a tethered fit may stray: its log rates by this much, the rest by this share of its prior spread.
TETHER_RATES = 0.5
TETHER_SHARE = 0.25


@dataclass(frozen=True, eq=False)
class Prior:
    """Gu's jointly robust prior on the rates and the nugget, times a normal prior on the geometry."""

    runs: int
    width: int
    centre: Array
    precision: Array

    @classmethod
    def on(cls, geometry: Geometry, runs: int, tethered: bool = False) -> "Prior":
        """For geometries of this shape; if `tethered`, around this one, though of any overall scale."""
        width = len(geometry.log_rates)
        crowding = min(1, FEW_INPUTS / max(width, 1))
        spreads = geometry.filled(
            SPREADS | {part: SPREADS[part] * crowding for part in ("directions", "curves")}
        )
        evidence = runs / min(max(width, 1), FEW_INPUTS)
        spreads *= min(1, evidence / ENOUGH_RUNS)
        spreads[:width] = evidence**2 / ENOUGH_RUNS
        if tethered:
            spreads *= TETHER_SHARE
            spreads[:width] = TETHER_RATES
        return cls(runs, width, geometry.vector() * tethered, spreads**-2.0)

    def __call__(self, geometry: Array, nugget: float) -> tuple[float, Array, float]:
        """Minus the log density, and its gradients for the geometry's vector and for the nugget."""
        width = max(1, self.width)
        spacing = self.runs ** (-1 / width)
        rates = spacing * np.exp(geometry[: self.width])
        total = rates.sum() + nugget + 1e-300
        decay = spacing * (ROBUST_POWER + width)
        by_total = decay - ROBUST_POWER / total

        departure = geometry - self.centre
        departure[: self.width] -= departure[: self.width].sum() / width
        gradient = departure * self.precision
        value = decay * total - ROBUST_POWER * np.log(total) + 0.5 * gradient @ departure
        gradient[: self.width] += by_total * rates
        return float(value), gradient, float(by_total)
