"""The posterior density of a Gaussian process's hyperparameters, as a function of one flat vector."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from emulate.arrays import Array
from emulate.gp.geometry import Geometry
from emulate.gp.kernels import feature_gradient
from emulate.gp.likelihood import negative_log_likelihood
from emulate.gp.model import Model, jitter
from emulate.gp.settings import GP

LOG_RATE_BOUNDS = (-9.0, 6.0)
BEND_BOUNDS = (-8.0, 8.0)
DIRECTION_BOUNDS = (-100.0, 100.0)
LOG_NUGGET_BOUNDS = (-28.0, 5.0)

ROBUST_POWER = 0.2
BEND_SPREAD = 1.5
DIRECTION_SPREAD = 1.0


@dataclass(frozen=True, eq=False)
class Objective:
    """Minus the log posterior density, or the log likelihood, and its gradient.

    The vector holds the geometry, shaped as `template`'s, then the log nugget if that is estimated.
    """

    gp: GP
    template: Model
    x: Array
    y: Array  # (n, k), scaled to about one
    weights: Array  # (k,)

    def vector(self, model: Model) -> Array:
        """The hyperparameters of a model."""
        log_nugget = [np.log(max(model.nugget, 1e-300))] if self._estimates_nugget else []
        return np.concatenate([model.geometry.vector(), log_nugget])

    def model(self, vector: Array) -> Model:
        """The model with these hyperparameters."""
        nugget = np.exp(vector[-1]) if self._estimates_nugget else self.gp.nugget
        return replace(
            self.template, geometry=self.template.geometry.with_vector(vector), nugget=float(nugget)
        )

    def bounds(self) -> list[tuple[float, float]]:
        """The least and greatest value of each hyperparameter."""
        geometry = self.template.geometry
        return (
            [LOG_RATE_BOUNDS] * len(geometry.log_rates)
            + [BEND_BOUNDS] * len(geometry.bends)
            + [DIRECTION_BOUNDS] * geometry.directions.size
            + [LOG_NUGGET_BOUNDS] * self._estimates_nugget
        )

    def __call__(self, vector: Array) -> tuple[float, Array]:
        model = self.model(vector)
        features, pullback = model.geometry.with_pullback(self._unit)
        correlation, slope = model.kernel.with_slope(features)
        np.fill_diagonal(correlation, 1 + model.nugget + jitter(len(features)))
        value, by_correlation = negative_log_likelihood(correlation, self._terms, self.y, self.weights)
        by_nugget = by_correlation.trace()
        by_correlation *= slope
        gradient = pullback(feature_gradient(by_correlation, features)).vector()
        if self.gp.inference != "ml":
            penalty, by_geometry, by_noise = negative_log_prior(model, len(features))
            value, gradient, by_nugget = (
                value + penalty,
                gradient + by_geometry.vector(),
                by_nugget + by_noise,
            )
        return value, np.append(gradient, by_nugget * model.nugget) if self._estimates_nugget else gradient

    @property
    def _estimates_nugget(self) -> bool:
        return self.gp.nugget == "estimate"

    @cached_property
    def _unit(self) -> Array:
        return self.template.cube(self.x)

    @cached_property
    def _terms(self) -> Array:
        return self.template.trend(self.x)


def negative_log_prior(model: Model, runs: int) -> tuple[float, Geometry, float]:
    """Its value, and its gradients with respect to the geometry and the nugget.

    Lengths and nugget have Gu's jointly robust prior; bends and directions are normal around zero.
    """
    geometry = model.geometry
    width = max(1, len(geometry.log_rates))
    spacing = runs ** (-1 / width)
    rates = spacing * np.exp(geometry.log_rates)
    total = rates.sum() + model.nugget + 1e-300
    decay = spacing * (ROBUST_POWER + width)
    by_total = decay - ROBUST_POWER / total
    by_bends, by_directions = geometry.bends / BEND_SPREAD**2, geometry.directions / DIRECTION_SPREAD**2
    value = decay * total - ROBUST_POWER * np.log(total)
    value += 0.5 * (by_bends @ geometry.bends + np.vdot(by_directions, geometry.directions))
    return float(value), Geometry(by_total * rates, by_bends, by_directions), float(by_total)
