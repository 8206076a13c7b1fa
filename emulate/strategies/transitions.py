"""Learning one coordinate of a step from many transitions, of which a process can hold only a few."""

from dataclasses import dataclass

import numpy as np

from emulate.arrays import Array
from emulate.gp.model import Model
from emulate.gp.process import ExpandedProcess
from emulate.gp.scaling import varies
from emulate.gp.selection import informative_rows
from emulate.gp.settings import GP
from emulate.gp.surfaces import EXACT_ROWS, fit_for_iteration
from emulate.state import storable

# Tried on a few transitions, in this order. An entry with directions starts from the one before it.
CANDIDATES = (GP("squared_exponential"), GP("squared_exponential", directions=2), GP("matern52"))
TRIAL_ROWS = 250
POOL_ROWS, CHECK_ROWS = 6000, 3000
LEAST_ROWS = 10
# Fewer held-out runs than this may widen the error bars, but cannot justify narrowing them.
RUNS_TO_NARROW = 8
SCALES = (0.1, 10.0)


@storable("regression")
@dataclass(frozen=True, eq=False)
class Regression:
    """A process of one column, whose errors are `scale` times as large as it expects."""

    process: ExpandedProcess
    scale: float = 1.0
    error: float = np.nan  # on held-out runs, as a share of the root mean square of the column

    @property
    def noise(self) -> float:
        """The variance of the nugget."""
        return float(self.scale**2 * self.process.model.nugget * self.process.variances[0])

    def predict(self, x: Array) -> tuple[Array, Array]:
        """The (m, 1) mean and variance."""
        mean, variance = self.process.predict(x)
        return mean, self.scale**2 * variance


@dataclass(frozen=True, eq=False)
class Transitions:
    """Rows of regressors, and the run that each comes from."""

    x: Array
    runs: Array
    held_out: Array  # the runs on which kernels are compared and error bars are checked
    levels: tuple[int, ...]

    def learn(self, y: Array, gp: GP | None, size: int, seed: int) -> Regression:
        """Fit to at most `size` of the rows where `y` (rows,) is not NaN.

        A run's transitions share its parameters, so only whole runs can show how well a fit carries over.
        """
        rows = np.random.default_rng(seed).permutation(np.flatnonzero(~np.isnan(y)))
        aside = np.isin(self.runs[rows], self.held_out)
        kept, checked = rows[~aside], rows[aside][:CHECK_ROWS]
        if len(kept) < LEAST_ROWS or not len(checked):
            return Regression(self._fit(gp or CANDIDATES[-1], y, rows[:size], seed))

        def errors(process: ExpandedProcess) -> Array:
            return process.mean(self.x[checked])[:, 0] - y[checked]

        trials: list[tuple[GP, ExpandedProcess]] = []
        for each in [gp] if gp else CANDIDATES:
            start = trials[-1][1].model if trials and each.directions else None
            trials.append((each, self._fit(each, y, kept[: min(size, TRIAL_ROWS)], seed, start)))
        gp, process = min(trials, key=lambda trial: np.mean(errors(trial[1]) ** 2))
        process = self._fit(gp, y, self._chosen(process.model, kept, size), seed, process.model)

        scale = np.sqrt(np.mean(errors(process) ** 2 / (process.predict(self.x[checked])[1][:, 0] + 1e-300)))
        least = SCALES[0] if len(np.unique(self.runs[checked])) >= RUNS_TO_NARROW else 1
        error = np.sqrt(np.mean(errors(process) ** 2) / (np.mean(y[checked] ** 2) + 1e-300))
        final = self._fit(gp, y, self._chosen(process.model, rows, size), seed, process.model)
        return Regression(final, float(np.clip(scale, least, SCALES[1])), float(error))

    def _chosen(self, model: Model, shuffled: Array, size: int) -> Array:
        """Half at random, to be accurate where runs spend their time; the rest where those leave most doubt."""
        if len(shuffled) <= size:
            return shuffled
        pool = shuffled[: max(POOL_ROWS, 2 * size)]
        informative = pool[informative_rows(model, self.x[pool], min(size, EXACT_ROWS), size // 2)]
        return np.concatenate([informative, pool[~np.isin(pool, informative)]])[:size]

    def _fit(self, gp: GP, y: Array, rows: Array, seed: int, start: Model | None = None) -> ExpandedProcess:
        x = self.x[rows]
        if start is not None and not _covers(start, x):
            start = None
        return fit_for_iteration(gp, x, y[rows, None], self.levels, seed, start)


def _covers(model: Model, x: Array) -> bool:
    """Whether a model heeds every input that varies. A rare pulse may have been absent from its few rows."""
    heeded = np.concatenate([model.cube.numeric, model.cube.categorical])
    return bool(np.isin(np.flatnonzero(varies(x)), heeded).all())
