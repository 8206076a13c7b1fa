"""Fitting the predictor form of hidden-state models by their prediction errors.

The predictor runs the model without shocks, and corrects each state by `gains @ error`. With gains of
zero its errors are those of a free simulation. Shapes are those of `emulate.gp.hidden_states.models`.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from emulate.arrays import Array
from emulate.gp.hidden_states.models import FIRST_VARIANCE, Models, Series

# In standard units. A member that diverges is held here, and loses.
STATE_LIMIT = 50.0
SLOPE_LIMIT = 1e6


class Run(NamedTuple):
    """One pass of a predictor over a series."""

    previous: Array  # (c, T, r) the state that each step starts from
    states: Array  # (c, T, r) after the correction
    errors: Array  # (c, T, p), zero where y is missing


@dataclass(frozen=True, eq=False)
class Predictor:
    """Models, with their gains and the state before each record."""

    models: Models
    gains: Array  # (c, r, p)
    gain_variance: Array  # (c,) of the prior on the gains
    firsts: Array  # (c, records, r)

    def run(self, series: Series, used: Array) -> Run:
        """Predict every measurement, and correct the state by those that are `used` (T, p)."""
        (members, width, outputs), steps = self.gains.shape, len(series.y)
        previous, states = np.empty((2, steps, members, 1, width))
        errors, y = np.empty((steps, members, 1, outputs)), np.nan_to_num(series.y)
        record = np.cumsum(series.begins) - 1
        for time in range(steps):
            previous[time] = self.firsts[:, record[time], None] if series.begins[time] else states[time - 1]
            state = self.models.expected(previous[time], series.drive[time])
            errors[time] = y[time] - state[..., :outputs]
            state += (errors[time] * used[time]) @ self.gains.mT
            np.minimum(np.maximum(state, -STATE_LIMIT), STATE_LIMIT, out=states[time])
        errors *= series.measured[:, None, None]
        return Run(*(values[:, :, 0].swapaxes(0, 1) for values in (previous, states, errors)))

    def improved(self, series: Series, used: Array, iterations: int) -> "Predictor":
        """Levenberg-Marquardt steps, for all members at once, on the `used` errors and the priors."""
        best, run = self._vector(), self.run(series, used)
        members, size = best.shape
        variances: list[Any] = [
            self.models.prior(series.drive.shape[1]),
            self.gain_variance[:, None, None],
            FIRST_VARIANCE,
        ]
        precision = 1 / _joined(*map(np.broadcast_to, variances, self._shapes()))
        damping = np.ones((members, 1))

        def cost(vector: Array, run: Run, scale: Array) -> Array:
            return ((run.errors * used * scale) ** 2).sum(axis=(1, 2)) + (precision * vector**2).sum(axis=1)

        for _ in range(iterations):
            scale = _error_scale(run.errors * used, used)
            slopes = (self._at(best)._slopes(series, used, run) * scale[..., None]).reshape(members, -1, size)
            curvature = slopes.mT @ slopes
            diagonal = np.einsum("cii->ci", curvature)
            diagonal += precision + 1e-12 * diagonal + damping * (scale**2).mean(axis=2)
            pull = slopes.mT @ (run.errors * scale).reshape(members, -1, 1) - (precision * best)[..., None]
            trial = best + np.linalg.solve(curvature, pull)[..., 0]
            tried = self._at(trial).run(series, used)
            better = cost(trial, tried, scale) < cost(best, run, scale)
            for kept, new in zip((best, *run), (trial, *tried), strict=True):
                kept[better] = new[better]
            damping *= np.where(better, 1 / 3, 6)[:, None]
        return self._at(best)

    def take(self, members: Array) -> "Predictor":
        """Some of the members."""
        return Predictor(
            self.models.take(members), self.gains[members], self.gain_variance[members], self.firsts[members]
        )

    def _shapes(self) -> list[tuple[int, ...]]:
        return [self.models.weights.shape, self.gains.shape, self.firsts.shape]

    def _vector(self) -> Array:
        return _joined(self.models.weights, self.gains, self.firsts)

    def _split(self, vectors: Array) -> list[Array]:
        """Views of vectors (..., size) in the shapes of the weights, the gains and the first states."""
        ends = np.cumsum([np.prod(shape[1:]) for shape in self._shapes()])
        parts = zip(np.split(vectors, ends[:-1], axis=-1), self._shapes(), strict=True)
        return [part.reshape(*vectors.shape[:-1], *shape[1:]) for part, shape in parts]

    def _at(self, vectors: Array) -> "Predictor":
        weights, gains, firsts = self._split(vectors)
        return Predictor(replace(self.models, weights=weights), gains, self.gain_variance, firsts)

    def _slopes(self, series: Series, used: Array, run: Run) -> Array:
        """The (c, T, p, size) slopes of the used predictions, by carrying those of the state forward."""
        models, (members, width, outputs) = self.models, self.gains.shape
        points = models.points(run.previous, series.drive)
        features, moves = models.basis(points), models.basis.slopes(points, models.weights)[..., : models.fed]
        state = np.zeros((members, width, self._vector().shape[1]))
        slopes = np.empty((members, len(used), outputs, state.shape[2]))
        by_weight, by_gain, by_first = self._split(state)
        own_weights, own_gains = np.einsum("crrf->crf", by_weight), np.einsum("crrp->crp", by_gain)
        record, errors = np.cumsum(series.begins) - 1, run.errors * used
        with np.errstate(over="ignore", invalid="ignore"):
            for time in range(len(used)):
                if series.begins[time]:
                    state[:] = 0
                    by_first[:, :, record[time]] = np.eye(width)
                state[:] = moves[:, time] @ state[:, -models.fed :]
                own_weights += features[:, time, None]
                np.multiply(state[:, :outputs], used[time, :, None], out=slopes[:, time])
                for j in range(outputs):
                    state -= self.gains[..., j, None] * slopes[:, time, j, None]
                own_gains += errors[:, time, None]
        slopes[np.isnan(slopes)] = 0
        return np.clip(slopes, -SLOPE_LIMIT, SLOPE_LIMIT, out=slopes)


def _joined(*parts: Array) -> Array:
    return np.hstack([part.reshape(len(part), -1) for part in parts])


def _error_scale(errors: Array, used: Array) -> Array:
    """(c, 1, p) factors that standardise the errors. Errors that persist count for less."""
    squares = (errors**2).sum(axis=1, keepdims=True) + 1e-8
    memory = np.clip((errors[:, 1:] * errors[:, :-1]).sum(axis=1, keepdims=True) / squares, 0, 0.95)
    return (squares / np.maximum(used.sum(axis=0), 1) * np.sqrt((1 + memory) / (1 - memory))) ** -0.5
