"""Predicting runs that the emulator has not seen: new runs, folds, or each run in turn."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
import xarray as xr

from emulate.arrays import Array
from emulate.diagnostics.joint import Evidence, gather_evidence, merge
from emulate.diagnostics.scores import varies
from emulate.errors import InputError
from emulate.parallel import map_tasks, single_threaded
from emulate.strategies.contract import Posterior, Training
from emulate.strategies.folds import folds

# From the rows to train on and the rows held out, to a posterior that has seen only the former.
Refit = Callable[[Array, Array], Posterior]

# Three arrays of this many values take 12 GB.
MOST_VALUES = 500_000_000
# The joint checks look at a random part of a large trial.
PROBED_RUNS, PROBED_CELLS, PROBED_CELLS_EACH, PROBED_VARIABLES = 400, 256, 64, 50
# A run counts as outside when it passes the training range by this share of that range.
MARGIN = 0.05


@dataclass(frozen=True, eq=False)
class Trial:
    """Simulated values (runs, outputs), NaN where missing, beside their predictions."""

    method: str  # completes "Checked on ..."
    observed: Array
    mean: Array
    std: Array
    scored: Array  # (outputs,) whether each counts in its variable's scores
    evidence: dict[int, Evidence] = field(default_factory=dict)  # by variable number
    remarks: tuple[str, ...] = ()  # what a reader of the scores must know
    serial: bool = False  # the rows are steps of one series, and not separate runs
    seconds: float = 0.0  # spent on refitting, summed over folds


class Probe(NamedTuple):
    """The runs and outputs that the joint checks use, with the variable of each output."""

    rows: Array
    columns: Array
    variables: Array


class Part(NamedTuple):
    """One posterior's share of a trial."""

    mean: Array
    std: Array
    evidence: dict[int, Evidence]


def on_new_runs(posterior: Posterior, training: Training, x: Array, y: Array, seed: int = 0) -> Trial:
    """Predict runs that were kept out of the fit."""
    observed = _in_memory(y)
    scored, remarks = scored_outputs(observed, training.y, _variables(training))
    probe = _probe(observed, scored, training, seed)
    with single_threaded():
        part = _predict(posterior, x, observed, np.arange(len(x)), probe, seed)
    remarks += _design_remarks(x, training)
    return Trial(_count(len(x), "validation run"), observed, *part[:2], scored, part.evidence, remarks)


def cross_validate(refit: Refit, training: Training, count: int = 5, seed: int = 0) -> Trial:
    """Predict each fold of the training runs from a fit, made from scratch, to the other folds."""
    held_out = folds(training, count, seed)
    observed = _in_memory(training.y)
    scored, remarks = scored_outputs(observed, observed, _variables(training))
    task = partial(_predict_fold, refit, training.x, _probe(observed, scored, training, seed), seed)
    results = map_tasks(task, [(rows, observed[rows]) for rows in held_out], description="Cross-validating")

    mean, std = np.empty((2, *observed.shape))
    for rows, (part, _) in zip(held_out, results, strict=True):
        mean[rows], std[rows] = part.mean, part.std
    found = [part.evidence for part, _ in results if part.evidence]
    evidence = {variable: merge([each[variable] for each in found]) for variable in (found or [{}])[0]}
    grouped = "" if training.groups is None else " of whole groups"
    method = f"the {len(observed)} training runs, refitting for each of {len(held_out)} folds{grouped}"
    seconds = sum(seconds for _, seconds in results)
    return Trial(method, observed, mean, std, scored, evidence, remarks, seconds=seconds)


def leave_one_out(posterior: Posterior, training: Training) -> Trial:
    """Predict each training run from the others, in closed form."""
    if training.groups is not None:
        raise InputError("Leave-one-out cannot keep groups of runs together. Cross-validate instead.")
    observed = _in_memory(training.y)
    scored, remarks = scored_outputs(observed, observed, _variables(training))
    mean, variance = posterior.expand(posterior.leave_one_out())
    remarks += (
        "Leave-one-out is optimistic, because the hyperparameters were fitted to every run. "
        "Confirm the result by cross-validation.",
    )
    method = f"the {len(observed)} training runs, leaving one out at a time"
    return Trial(method, observed, mean, np.sqrt(variance), scored, remarks=remarks)


def on_series(observed: Array, mean: Array, std: Array, variables: Array) -> Trial:
    """The trial of a series that has already been predicted."""
    observed = _in_memory(observed)
    scored, remarks = scored_outputs(observed, observed, variables)
    return Trial(_count(len(observed), "step"), observed, mean, std, scored, remarks=remarks, serial=True)


def scored_outputs(observed: Array, trained: Array, variables: Array) -> tuple[Array, tuple[str, ...]]:
    """Which outputs count in the scores, and remarks on those that do not.

    They are the outputs that vary in training and are present in every run that has their variable.
    Either condition is waived for a variable of which it would leave too little.
    """
    runs = xr.Variable(("run", "output"), trained)  # Reduces Dask arrays chunk by chunk.
    varied = varies(np.stack([runs.min("run").values, runs.max("run").values]))
    counts, trained_counts = (~np.isnan(observed)).sum(axis=0), runs.count("run").values
    scored, gappy = counts > 0, 0
    for own in variable_slices(variables):
        if (scored[own] & varied[own]).any():
            scored[own] &= varied[own]
        whole = (counts[own] == counts[own].max()) & (trained_counts[own] == trained_counts[own].max())
        if 2 * (scored[own] & whole).sum() >= scored[own].sum():
            gappy += (scored[own] & ~whole).sum()
            scored[own] &= whole

    remarks = []
    if gappy:
        remarks.append(f"The scores leave out {_count(gappy, 'output')} that some runs lack.")
    if woken := (~scored & ~varied & varies(observed)).sum():
        remarks.append(
            f"The scores leave out {_count(woken, 'output')} that never varied in training but vary here. "
            "The emulator takes them to be constant."
        )
    return scored, tuple(remarks)


def variable_slices(variables: Array) -> list[slice]:
    """The outputs of each variable that has any."""
    edges = [0, *(np.flatnonzero(np.diff(variables)) + 1), len(variables)]
    return list(map(slice, edges, edges[1:]))


def _variables(training: Training) -> Array:
    return np.zeros(training.y.shape[1], dtype=int) if training.variables is None else training.variables


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _in_memory(y: Array) -> Array:
    if y.size > MOST_VALUES:
        raise InputError(
            f"Validation holds at most {MOST_VALUES:,} values, but these runs have {y.size:,}. "
            "Give fewer validation runs, or validate a coarser output made with derive()."
        )
    observed = np.asarray(y)
    if np.isnan(observed).all():
        raise InputError("The validation runs hold no values where the emulator predicts. Check their mask.")
    return observed


def _probe(observed: Array, scored: Array, training: Training, seed: int) -> Probe:
    rng = np.random.default_rng(seed)

    def choose(flags: Array, most: int) -> Array:
        return np.sort(rng.permutation(np.flatnonzero(flags))[:most])

    variables = _variables(training)
    slices = variable_slices(variables)[:PROBED_VARIABLES]
    each = min(PROBED_CELLS_EACH, PROBED_CELLS // len(slices))
    columns = np.concatenate([own.start + choose(scored[own], each) for own in slices])
    return Probe(
        choose(~np.isnan(observed[:, columns]).all(axis=1), PROBED_RUNS), columns, variables[columns]
    )


def _predict(posterior: Posterior, x: Array, observed: Array, rows: Array, probe: Probe, seed: int) -> Part:
    """Predict the runs numbered `rows`, whose inputs are `x`."""
    mean, variance = posterior.marginals(x)
    std = np.sqrt(variance)
    probed = np.isin(rows, probe.rows)
    if not probed.any():
        return Part(mean, std, {})
    cells = np.ix_(probed, probe.columns)
    values = observed[cells].astype(float), mean[cells], std[cells]
    rng = np.random.default_rng([seed, rows[0]])
    few = posterior.select(probe.columns)
    return Part(mean, std, gather_evidence(few, x[probed], rows[probed], values, probe.variables, rng))


def _predict_fold(
    refit: Refit, x: Array, probe: Probe, seed: int, fold: tuple[Array, Array]
) -> tuple[Part, float]:
    rows, observed = fold
    started = time.perf_counter()
    kept = np.setdiff1d(np.arange(len(x)), rows)
    try:
        posterior = refit(kept, rows)
    except InputError as error:
        raise InputError(
            f"Cannot cross-validate with {len(kept)} of the {len(x)} runs left to fit a fold: {error} "
            "Use more folds, or give validation runs."
        ) from error
    seconds = time.perf_counter() - started
    return _predict(posterior, x[rows], observed, rows, probe, seed), seconds


def _design_remarks(x: Array, training: Training) -> tuple[str, ...]:
    """Remarks on validation runs that make the test too easy or too hard."""
    remarks = []
    trained = {row.tobytes() for row in training.x}
    if repeats := sum(row.tobytes() in trained for row in x):
        remarks.append(
            f"{repeats} of the {len(x)} validation runs repeat the inputs of a training run, which flatters "
            "the scores. Validate on other runs, or cross-validate."
        )
    low, high = training.x.min(axis=0), training.x.max(axis=0)
    beyond = np.maximum(low - x, x - high) > MARGIN * (high - low) + 1e-6 * np.abs(high)
    if outside := beyond.any(axis=1).sum():
        remarks.append(f"{outside} of the {len(x)} validation runs lie well outside the training range.")
    return tuple(remarks)
