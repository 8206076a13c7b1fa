"""The default strategy: several others, weighted and calibrated on runs that they have not seen."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from emulate.arrays import Array
from emulate.errors import InputError
from emulate.gp.fitting import AFFORDABLE_RUNS, SEARCH_RUNS
from emulate.gp.process import Process
from emulate.gp.scaling import distinct_inputs
from emulate.gp.settings import GP
from emulate.parallel import map_tasks, single_threaded
from emulate.settings import check_count
from emulate.state import storable
from emulate.strategies.blend import best_weights, blend, error_factor
from emulate.strategies.contract import Moments, Posterior, Strategy, Training
from emulate.strategies.folds import folds, level_folds
from emulate.strategies.latent import fit_seconds
from emulate.strategies.names import resolve
from emulate.strategies.reduction import Reduction, reduce
from emulate.strategies.separable import Separable
from emulate.strategies.stacked import StackedPosterior
from emulate.strategies.tied import Bands, Regions
from emulate.strategies.view import View

# With fewer runs outside a fold, there is too little to fit or to choose between.
LEAST_RUNS = 6
# Folds are fitted until this many runs have been held out, so large designs need only one.
ENOUGH_HELD_OUT = 400
MOST_HELD_OUT = 2000
# A fit to all the runs that claims less than this share of the folds' spread has most likely overfitted.
LEAST_SPREAD_RATIO = 0.5
PROBES = 64
# When runs are added, weights and error sizes are kept until the design has grown by this factor.
REUSE_GROWTH = 1.3


@storable("stack")
@dataclass(eq=False, repr=False)
class Stack(Strategy):
    """Combine strategies by their out-of-fold error, and calibrate the intervals on the same folds.

    Parameters
    ----------
    members
        Strategies or their names. By default, a set that suits the number of runs and outputs.
    folds
        How many parts the runs are split into. Each member is fitted from scratch without each part.
    """

    members: Sequence[Strategy | str] | None = None
    _: KW_ONLY
    folds: int = 5

    def fit(self, training: Training, seed: int = 0, previous: Posterior | None = None) -> Posterior:
        check_count("folds", self.folds, 2)
        with single_threaded():
            reduction = reduce(training)
            first, place = distinct_inputs(training.x)
            runs = len(first)
            members = self._candidates(runs, len(reduction.basis))
            held_out = self._held_out(training, seed) if runs > LEAST_RUNS else []
            left = [len(np.unique(np.delete(place, rows))) for rows in held_out]
            if not len(reduction.basis) or min(left, default=0) < LEAST_RUNS:
                return (Separable() if self.members is None else members.popitem()[1]).fit(training, seed)
            view = View.of(training, reduction, seed)
            if (
                isinstance(previous, StackedPosterior)
                and previous.names == tuple(members)
                and runs <= REUSE_GROWTH * previous.calibration_runs
            ):
                return _extend(previous, list(members.values()), view, reduction, seed)
            return _stack(members, view, reduction, held_out, seed, runs)

    def _held_out(self, training: Training, seed: int) -> list[Array]:
        parts = level_folds(training, self.folds, seed) or folds(training, self.folds, seed)
        return parts[: np.searchsorted(np.cumsum([len(rows) for rows in parts]), ENOUGH_HELD_OUT) + 1]

    def _candidates(self, runs: int, rank: int) -> dict[str, Strategy]:
        """By name, with the slowest first, which keeps the workers evenly loaded."""
        if self.members is None:
            return default_members(runs, rank)
        if isinstance(self.members, str | Strategy) or not len(self.members):
            raise InputError(f"members must be a list of strategies, such as ['pca']; got {self.members!r}.")
        return {f"{number}: {each!r}": each for number, each in enumerate(map(resolve, self.members), 1)}


def default_members(runs: int, rank: int) -> dict[str, Strategy]:
    """Members that err in different ways. The more runs there are, the less a large set adds."""
    axial = GP(ripples=True, amplitude=True)
    oblique = replace(axial, directions=3)
    members: dict[str, Strategy] = {}
    if rank > 1 and runs <= 1.5 * SEARCH_RUNS:
        members |= {"regions": Regions(oblique), "bands": Bands(oblique)}
    else:
        members["oblique"] = Separable(oblique)
    if runs <= AFFORDABLE_RUNS:
        members |= {"curved": Separable(replace(oblique, curved=True)), "axial": Separable(axial)}
        members["smooth"] = Separable(replace(axial, kernel="squared_exponential"))
    return members | {"rough": Separable(GP("matern32"))}


def _stack(
    members: dict[str, Strategy],
    view: View,
    reduction: Reduction,
    held_out: list[Array],
    seed: int,
    runs: int,
) -> StackedPosterior:
    strategies = list(members.values())
    tasks = [(member, rows) for member in strategies for rows in held_out]
    seconds = 3 * fit_seconds(runs)
    probes = _probes(view.training.x, view.training.levels, seed)
    predict = partial(_predict_fold, view, probes, seed)
    predicted = map_tasks(predict, tasks, description="Fitting folds", seconds=len(tasks) * seconds)
    by_member = [predicted[first : first + len(held_out)] for first in range(0, len(tasks), len(held_out))]
    predictions, probed = ([_joined([fold[part] for fold in each]) for each in by_member] for part in (0, 1))
    truth = reduction.coefficients[np.concatenate([rows[:MOST_HELD_OUT] for rows in held_out])]
    errors = np.array([each.mean - truth for each in predictions])
    weights = best_weights(errors)
    squares = (np.array([*errors, np.tensordot(weights, errors, 1)]) ** 2).sum(axis=2).mean(axis=1)
    chosen = np.flatnonzero(weights)
    starts = [(strategies[index], None) for index in chosen]
    factor = error_factor(weights, predictions, truth)
    posterior = StackedPosterior(
        **_final_fit(starts, weights[chosen], view, reduction, factor, seed),
        dof=max(len(truth) - 1.0, 3.0),
        weights=weights[chosen],
        chosen=chosen,
        names=tuple(members),
        errors=np.sqrt(squares / reduction.variances.sum()),
        calibration_runs=runs,
    )
    before, after = (
        np.log(s + 1e-300).mean() for s in (blend(weights, probed)[1], posterior.blended(probes)[1])
    )
    return replace(
        posterior, variances=posterior.variances * max(1, LEAST_SPREAD_RATIO * np.exp(before - after))
    )


def _extend(
    previous: StackedPosterior, strategies: list[Strategy], view: View, reduction: Reduction, seed: int
) -> StackedPosterior:
    """Keep the weights and the error sizes, and continue each member's search where it ended."""
    errors = np.sqrt(previous.variances)[:, None] * reduction.project(previous.basis)
    starts = [(strategies[i], member) for i, member in zip(previous.chosen, previous.members, strict=True)]
    return replace(previous, **_final_fit(starts, previous.weights, view, reduction, errors, seed))


def _final_fit(
    starts: Sequence[tuple[Strategy, Posterior | None]],
    weights: Array,
    view: View,
    reduction: Reduction,
    errors: Array,
    seed: int,
) -> dict[str, Any]:
    """The fields of the posterior that depend on every run. `errors` is a factor of the error covariance."""
    seconds = 3 * len(starts) * fit_seconds(len(view.training.x))
    fitted = map_tasks(partial(_fit, view.training, seed), starts, description="Fitting", seconds=seconds)
    variances, axes = (part[..., ::-1] for part in np.linalg.eigh(errors.T @ errors))
    turned = view.turned(axes)
    return {
        "offset": reduction.offset,
        "basis": reduction.spend_basis(axes.T),
        "remainder": reduction.remainder,
        "members": tuple(map(turned.coefficients_of, fitted)),
        "variances": np.maximum(variances, 0),
        "shape": _leading_process(fitted[weights.argmax()])
        or _leading_process(Separable().fit(view.training)),
    }


def _probes(x: Array, levels: tuple[int, ...], seed: int) -> Array:
    """Points that are spread like the runs, but lie between them even on a grid."""
    rng = np.random.default_rng(seed)
    first, second = (
        np.take_along_axis(x, rng.integers(len(x), size=(PROBES, x.shape[1])), 0) for _ in range(2)
    )
    return np.where(
        np.array(levels or 0) > 0, first, first + rng.uniform(0, 0.3, first.shape) * (second - first)
    )


def _predict_fold(view: View, probes: Array, seed: int, task: tuple[Strategy, Array]) -> list[Moments]:
    """A member's predictions at the runs that it is fitted without, and at the probes."""
    member, rows = task
    training = view.training
    others = training.subset(np.delete(np.arange(len(training.x)), rows))
    fitted = view.coefficients_of(member.fit(others, seed))
    return [fitted.expand(fitted.latent(x)) for x in (training.x[rows[:MOST_HELD_OUT]], probes)]


def _joined(parts: list[Moments]) -> Moments:
    return Moments(*map(np.vstack, zip(*parts, strict=True)))


def _fit(training: Training, seed: int, start: tuple[Strategy, Posterior | None]) -> Posterior:
    return start[0].fit(training, seed, start[1])


def _leading_process(member: Posterior) -> Process | None:
    return next(iter(getattr(member, "processes", ())), None)
