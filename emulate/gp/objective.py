"""The posterior density of a Gaussian process's hyperparameters, as a function of one flat vector."""

from collections.abc import Callable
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
class Parameters:
    """A model's hyperparameters as one flat vector, and what they imply for the runs `x`.

    The vector holds the geometry, shaped as `template`'s, then the log nugget if that is estimated.
    """

    gp: GP
    template: Model
    x: Array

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

    def features(self, vector: Array) -> tuple[Array, Callable[[Array, float], Array]]:
        """The runs' features, and the chain rule from gradients for them and the nugget to the vector's."""
        model = self.model(vector)
        features, pullback = model.geometry.with_pullback(self._unit)
        return features, lambda by_features, by_nugget: self._join(
            pullback(by_features), by_nugget * model.nugget
        )

    def correlation(self, vector: Array) -> tuple[Array, Callable[[Array], Array]]:
        """The runs' noisy correlation, and the chain rule from a symmetric gradient, which it overwrites."""
        model = self.model(vector)
        features, pullback = self.features(vector)
        correlation, slope = model.kernel.with_slope(features)
        np.fill_diagonal(correlation, 1 + model.nugget + jitter(len(features)))

        def chain(gradient: Array) -> Array:
            by_nugget = gradient.trace()
            gradient *= slope
            return pullback(feature_gradient(gradient, features), by_nugget)

        return correlation, chain

    def penalty(self, vector: Array) -> tuple[float, Array]:
        """Minus the log prior density and its gradient; zero for maximum likelihood."""
        if self.gp.inference == "ml":
            return 0.0, np.zeros(len(vector))
        model = self.model(vector)
        value, by_geometry, by_nugget = negative_log_prior(model, len(self.x))
        return value, self._join(by_geometry, by_nugget * model.nugget)

    def _join(self, by_geometry: Geometry, by_log_nugget: float) -> Array:
        return np.concatenate([by_geometry.vector(), [by_log_nugget] * self._estimates_nugget])

    @property
    def _estimates_nugget(self) -> bool:
        return self.gp.nugget == "estimate"

    @cached_property
    def _unit(self) -> Array:
        return self.template.cube(self.x)


@dataclass(frozen=True, eq=False)
class Objective(Parameters):
    """Minus the log posterior density, or the log likelihood, and its gradient."""

    y: Array  # (n, k), scaled to about one
    weights: Array  # (k,)

    def __call__(self, vector: Array) -> tuple[float, Array]:
        correlation, chain = self.correlation(vector)
        value, by_correlation = negative_log_likelihood(correlation, self._terms, self.y, self.weights)
        penalty, by_penalty = self.penalty(vector)
        return value + penalty, chain(by_correlation) + by_penalty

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
