"""Filling the values that some runs lack, for strategies that need every output in every run.

Across runs, each output is taken as Gaussian. Its covariance mixes a kernel on the inputs with the
run-by-run Gram matrix of the complete outputs, so a gap borrows both from similar runs and from the rest
of its own run. The fill is the conditional mean, and the conditional variance goes into the error bars.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from emulate.arrays import Array, blocks
from emulate.gp.fitting import LEAST_DOF, fit_model, plain_model
from emulate.gp.scaling import varies
from emulate.gp.settings import GP
from emulate.labels.storage import BLOCK_VALUES, map_columns
from emulate.strategies.contract import Training

# Larger ensembles are filled in parts of at most this many runs, which keeps the time linear.
MOST_RUNS = 1000
MOST_KERNELS = 8
KERNEL_CELLS, GRAM_CELLS = 32, 4000
# The outputs that a kernel is learned from must share this part of the runs that the first of them has.
SHARED_RUNS = 0.75
GRAM_WEIGHTS = (0.0, *10.0 ** np.arange(-5, 3))


def fill_gaps(training: Training, seed: int) -> tuple[Training, Array | None]:
    """The runs with their gaps filled, and the (d,) variance of the fills, averaged over all runs."""
    runs, outputs = training.y.shape
    gappy = np.asarray(np.isnan(training.y).any(axis=0))
    if not gappy.any():
        return training, None
    rng = np.random.default_rng(seed)
    complete = _standardised(_some_columns(training.y, np.flatnonzero(~gappy), GRAM_CELLS, rng))
    parts = np.array_split(rng.permutation(runs), -(-runs // MOST_RUNS))
    variance, found = np.zeros(outputs), []
    for columns in _kernel_groups(training, gappy):
        sample = _some_columns(training.y, columns, 8 * KERNEL_CELLS, rng)
        precisions = [_precision(training, rows, sample[rows], complete[rows]) for rows in parts]
        for part in blocks(len(columns), runs, BLOCK_VALUES):
            y = np.asarray(training.y[:, columns[part]])
            filled = np.broadcast_to(_observed_mean(y), y.shape).copy()
            for rows, precision in zip(parts, precisions, strict=True):
                change, doubt = _condition(precision, y[rows] - filled[rows])
                filled[rows] += change
                variance[columns[part]] += doubt / runs
            at_run, at_column = np.nonzero(np.isnan(y))
            found.append((filled[at_run, at_column], at_run, columns[part][at_column]))
    values, *places = map(np.concatenate, zip(*found, strict=True))
    fills = sparse.csc_array((values, tuple(places)), shape=(runs, outputs))
    return replace(training, y=map_columns(partial(_patch, fills), training.y)), variance


def _patch(fills: Any, y: Array, columns: slice) -> Array:
    return np.where(np.isnan(y), fills[:, columns].toarray(), y)


def _kernel_groups(training: Training, gappy: Array) -> list[Array]:
    """The outputs with gaps, by variable, since variables may depend on different inputs."""
    variables = np.zeros(len(gappy), dtype=int) if training.variables is None else training.variables
    affected = np.unique(variables[gappy])
    groups = np.array_split(affected, min(len(affected), MOST_KERNELS))
    return [np.flatnonzero(gappy & np.isin(variables, group)) for group in groups]


def _some_columns(y: Any, columns: Array, most: int, rng: np.random.Generator) -> Array:
    return np.asarray(y[:, np.sort(rng.permutation(columns)[:most])])


def _observed_mean(y: Array) -> Array:
    return np.nansum(y, axis=0) / np.maximum((~np.isnan(y)).sum(axis=0), 1)


def _standardised(y: Array) -> Array:
    moving = y[:, varies(y)]
    return (moving - moving.mean(axis=0)) / moving.std(axis=0)


def _shared_block(sample: Array) -> tuple[Array, Array]:
    """Runs, and the standardised values of outputs that all of those runs have."""
    present = ~np.isnan(sample)
    order = np.argsort(-present.sum(axis=0), kind="stable")
    order = [
        column
        for column in order
        if present[:, column].any() and varies(sample[present[:, column]][:, [column]])[0]
    ]
    rows, chosen = np.ones(len(sample), dtype=bool), []
    for column in order:
        if (
            len(chosen) < KERNEL_CELLS
            and (rows & present[:, column]).sum() >= SHARED_RUNS * present[:, order[0]].sum()
        ):
            rows &= present[:, column]
            chosen.append(column)
    return np.flatnonzero(rows), _standardised(sample[rows][:, chosen])


def _precision(training: Training, runs: Array, sample: Array, complete: Array) -> Array:
    """The precision across `runs`, with the mix that best predicts left-out values of the sample."""
    x = training.x[runs]
    rows, known = _shared_block(sample)
    if not known.size or len(rows) <= LEAST_DOF:
        model = plain_model(GP(), x, training.levels)
    else:
        model = fit_model(GP(), x[rows], known, training.levels)
    kernel = model.noisy_correlation(model.features(x))
    gram = complete @ complete.T / max(complete.shape[1], 1)

    def error(weight: float) -> float:
        precision = _without_mean((kernel + weight * gram)[np.ix_(rows, rows)])
        return float(np.sum((precision @ known / precision.diagonal()[:, None]) ** 2))

    return _without_mean(kernel + (min(GRAM_WEIGHTS, key=error) if gram.any() else 0) * gram)


def _without_mean(covariance: Array) -> Array:
    """The precision of a Gaussian whose constant mean is unknown."""
    precision = np.linalg.inv(covariance + 1e-10 * np.diag(covariance.diagonal()))
    total = precision.sum(axis=0)
    return precision - np.outer(total, total) / total.sum()


def _condition(precision: Array, y: Array) -> tuple[Array, Array]:
    """Centred outputs with conditional means in their gaps, and each one's summed conditional variance."""
    missing = np.isnan(y)
    filled = np.where(missing, 0.0, y)
    pull, doubt = precision @ filled, np.zeros(y.shape[1])
    _, pattern, sizes = np.unique(
        np.packbits(missing, axis=0), axis=1, return_inverse=True, return_counts=True
    )
    for columns in np.split(np.argsort(pattern.ravel(), kind="stable"), np.cumsum(sizes)[:-1]):
        gap = np.flatnonzero(missing[:, columns[0]])
        if 0 < len(gap) < len(y):
            covariance = np.linalg.inv(precision[np.ix_(gap, gap)])
            filled[np.ix_(gap, columns)] = -covariance @ pull[np.ix_(gap, columns)]
            doubt[columns] = covariance.trace() / max(len(y) - len(gap) - LEAST_DOF, 1)
    return filled, doubt * np.maximum(np.einsum("nd,nd->d", filled, precision @ filled), 0)
