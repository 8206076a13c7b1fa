"""Running a learned step through time: along exact paths, or by propagating moments.

Shapes: c draws, m points, T times, r coordinates of which s are the state, a drivers (forcing and inputs).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from emulate.arrays import Array, blocks
from emulate.gp.dynamics.moments import Belief, propagate
from emulate.gp.dynamics.rollout import rollout, starting_at, widened
from emulate.gp.dynamics.surfaces import Surfaces, mirror, side_by_side
from emulate.parallel import map_threads
from emulate.state import storable
from emulate.strategies.dynamic.transitions import Regression

# A path this many widths of the training range beyond that range has diverged, and is held there.
DIVERGED_SPANS = 1000
# Rows of one step: enough to outweigh Python's overhead, few enough for their weights to stay in cache.
ROWS_PER_TASK = 512
CALIBRATION_DRAWS, CALIBRATION_ROUNDS = 64, 2
# Held-out runs share the training forcings, and new ones are harder, so error bars are narrowed only so far.
LEAST_FACTOR, MOST_FACTOR = 0.25, 10.0
# Fewer held-out runs than this may widen the error bars, but cannot justify narrowing them.
RUNS_TO_NARROW = 8

# From drivers (m, T, a), first states (m, s) or None, and normals (c, m, T, r), to coordinates (c, m, T, r).
Iterate = Callable[[Array, Array | None, Array], Array]


@storable("dynamics")
@dataclass(frozen=True, eq=False)
class Dynamics:
    """s[t] = s[t − 1] + change(s[t − 1], drivers[t]) for the state; the rest = readout(s[t], drivers[t])."""

    starts: tuple[Regression, ...]  # the first state, from the first drivers
    changes: tuple[Regression, ...]
    readouts: tuple[Regression, ...]
    low: Array  # (s + forcing,) the range seen in training
    high: Array

    @property
    def limits(self) -> tuple[Array, Array]:
        states = len(self.changes)
        return widened(self.low[:states], self.high[:states], DIVERGED_SPANS)

    def central(self, drive: Array, initial: Array | None) -> Array:
        """The (m, T, r) path that the mean functions take."""
        means = [[Surfaces.mean_of(each.process) for each in part] for part in self._parts]
        still = np.zeros((1, 1, drive.shape[1], len(self.changes) + len(self.readouts)))
        return self._follow(means, drive, initial, still)[0]

    def by_simulation(self, count: int, rng: np.random.Generator, mirrored: bool) -> Iterate:
        """Each path keeps to its own draw of every function, and meets fresh noise only from the nuggets."""
        drawn = [
            [Surfaces.draws_of(each.process, count, rng, mirrored, each.scale) for each in part]
            for part in self._parts
        ]

        def iterate(drive: Array, initial: Array | None, normals: Array) -> Array:
            normals = mirror(normals) if mirrored else normals

            def follow(draws: slice) -> None:
                own = [[each.subset(draws) for each in part] for part in drawn]
                paths[draws] = self._follow(own, drive, initial, normals[draws])

            paths = np.empty_like(normals)
            map_threads(follow, blocks(count, len(drive), ROWS_PER_TASK))
            return paths

        return iterate

    def by_moments(self, count: int, rng: np.random.Generator, mirrored: bool) -> Iterate:
        """One Gaussian for each point. Its draws share their points of evaluation, and so cost little."""
        sources = count // 2 if mirrored else count
        start, change, readout = (_Gaussians(part, sources, rng) for part in self._parts)
        states = len(self.changes)

        def step(points: Array) -> tuple[Array, Array]:
            mean, noise = change(points)
            return points[:, :states] + mean, noise

        def iterate(drive: Array, initial: Array | None, normals: Array) -> Array:
            normals = np.moveaxis(normals, 0, -1)
            means, responses = np.empty(normals.shape[:3]), np.empty_like(normals)
            if initial is None:
                mean, noise = start(drive[:, 0])
                fresh = np.sqrt(noise)[..., None] * normals[:, 0, :states]
                belief = Belief(mean, start.errors(drive[:, 0]) + fresh)
            else:
                belief = Belief(initial, np.zeros((*initial.shape, sources)))
            low, high = self.limits
            for time in range(drive.shape[1]):
                if time:
                    belief = propagate(step, change.errors, belief, drive[:, time], normals[:, time, :states])
                    widest = (high - low)[:, None]
                    belief = Belief(
                        np.clip(belief.mean, low, high), np.clip(belief.responses, -widest, widest)
                    )
                means[:, time, :states], responses[:, time, :states] = belief
                if self.readouts:
                    read = propagate(
                        readout, readout.errors, belief, drive[:, time], normals[:, time, states:]
                    )
                    means[:, time, states:], responses[:, time, states:] = read
            responses = np.moveaxis(responses, -1, 0)
            return means + (mirror(responses) if mirrored else responses)

        return iterate

    def scaled(self, factors: Array) -> "Dynamics":
        """With each coordinate's errors taken to be this many times what its process expects."""
        learned = [
            replace(each, scale=float(factor))
            for each, factor in zip(self.changes + self.readouts, factors, strict=True)
        ]
        return replace(
            self, changes=tuple(learned[: len(self.changes)]), readouts=tuple(learned[len(self.changes) :])
        )

    def calibration(self, drive: Array, values: Array, rng: np.random.Generator) -> Array:
        """The factors under which 95% intervals hold 95% of the coordinates (m, T, r) of unseen runs.

        One-step errors would not tell: how they build up along a run matters more than their size.
        """
        states, factors = len(self.changes), np.ones(values.shape[2])
        normals = rng.standard_normal((CALIBRATION_DRAWS, 1, *values.shape[1:]))
        normals = np.broadcast_to(normals, (CALIBRATION_DRAWS, *values.shape))
        # Once a run has become unpredictable, as a chaotic one does, it says nothing about the step.
        widest = np.append((self.high - self.low)[:states] / 4, np.full(len(self.readouts), np.inf))
        # One coordinate's errors spread to the others, so the factors are found in a few rounds.
        for _ in range(CALIBRATION_ROUNDS):
            iterate = self.scaled(factors).by_moments(2 * CALIBRATION_DRAWS, rng, mirrored=True)
            draws = iterate(drive, values[:, 0, :states], normals)[:, :, 1:]
            errors, spread = np.abs(values[:, 1:] - draws.mean(axis=0)), draws.std(axis=0)
            telling = (spread > 0) & (spread < widest).all(axis=2, keepdims=True) & ~np.isnan(errors)
            for at in np.flatnonzero(telling.any(axis=(0, 1))):
                own = *np.nonzero(telling[..., at]), at
                factors[at] *= np.quantile(errors[own] / spread[own], 0.95) / 1.96
            factors = np.clip(factors, LEAST_FACTOR if len(values) >= RUNS_TO_NARROW else 1, MOST_FACTOR)
        return factors

    @property
    def _parts(self) -> tuple[tuple[Regression, ...], ...]:
        return self.starts, self.changes, self.readouts

    def _follow(
        self, parts: list[list[Surfaces]], drive: Array, initial: Array | None, normals: Array
    ) -> Array:
        starts, changes, readouts = parts
        count, states = len(normals), len(changes)
        drivers = np.broadcast_to(drive, (count, *drive.shape))
        if initial is None:
            initial = side_by_side(starts, drivers[:, :, 0]) + normals[:, :, 0, :states] * _noise(
                self.starts, drive[:, 0]
            )
        past = starting_at(initial[..., None, :], count)
        later = rollout(
            lambda points: points[..., :states] + side_by_side(changes, points),
            past,
            drive[:, 1:],
            shocks=normals[:, :, 1:, :states],
            spread=partial(_noise, self.changes),
            limits=self.limits,
        )
        paths = np.empty((*drivers.shape[:3], normals.shape[3]))
        paths[:, :, :1, :states], paths[:, :, 1:, :states] = past.values, later.values
        for times in (
            blocks(drive.shape[1], count * len(drive) * (states + drive.shape[2])) if readouts else []
        ):
            points = np.concatenate([paths[:, :, times, :states], drivers[:, :, times]], axis=3)
            read = side_by_side(readouts, points.reshape(count, -1, points.shape[3])).reshape(
                *points.shape[:3], -1
            )
            paths[:, :, times, states:] = read + normals[:, :, times, states:] * _noise(self.readouts, points)
        return paths


class _Gaussians:
    """Regressions as `propagate` takes them: a mean with noise, and draws of the mean's error."""

    def __init__(self, regressions: Sequence[Regression], count: int, rng: np.random.Generator) -> None:
        self._means = [Surfaces.mean_of(each.process) for each in regressions]
        self._errors = [Surfaces.deviations_of(each.process, count, rng, each.scale) for each in regressions]
        self._regressions = regressions

    def __call__(self, points: Array) -> tuple[Array, Array]:
        return side_by_side(self._means, points[None])[0], _noise(self._regressions, points) ** 2

    def errors(self, points: Array) -> Array:
        return np.concatenate([each.at(points) for each in self._errors], axis=1)


def _noise(regressions: Sequence[Regression], points: Array) -> Array:
    return side_by_side([each.noise for each in regressions], points)
