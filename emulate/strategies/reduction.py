"""Outputs of any size as coefficients on the few directions that the runs span."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from emulate.arrays import Array, blocks
from emulate.gp.fitting import plain_model
from emulate.gp.scaling import varies
from emulate.gp.settings import GP
from emulate.strategies.contract import Training

BLOCK_VALUES = 2**23
# Components with less than this share of the first one's variance are round-off in the Gram matrix.
LEAST_VARIANCE = 1e-14
# A basis is cut off at this size, and what is cut off stays in the remainder.
BASIS_BYTES = 400e6
REMAINDER_ROWS = 4


@dataclass(frozen=True, eq=False)
class Reduction:
    """y = offset + coefficients @ basis, up to round-off, or else up to noise with the factor `remainder`.

    The columns are the principal components of the residuals from the mean function, largest first.
    Distances between coefficients are those between outputs, once weighted and with variables balanced.
    """

    offset: Array  # (d,)
    coefficients: Array  # (n, r)
    basis: Array  # (r, d)
    remainder: Array  # (rows, d)
    variances: Array  # (r,) of the residuals, in each component


def reduce(training: Training, gp: GP | None = None) -> Reduction:
    """Read the outputs twice, a block of columns at a time, so that they need never be in memory whole."""
    gp = gp or GP()
    runs, outputs = training.y.shape
    terms = plain_model(gp, training.x, training.levels).trend(training.x)
    span = linalg.orth(terms) if terms.size else terms
    # A mean that cannot represent a constant must not be given one through the offset.
    centred = np.allclose(span @ span.sum(axis=0), 1)
    if outputs <= runs:
        offset, y = _centre(np.asarray(training.y, dtype=float), centred)
        scale = np.sqrt(_balance(training, (y**2).sum(axis=0)))
        _, values, rows = np.linalg.svd(_without(span, y * scale) + 0.0, full_matrices=False)
        coefficients = (y * scale) @ rows.T
        sizes = (coefficients**2).sum(axis=0)
        kept = sizes > LEAST_VARIANCE**2 * sizes.max(initial=0)
        basis = rows[kept] * np.divide(1, scale, out=np.zeros(outputs), where=scale > 0)
        return Reduction(
            offset, coefficients[:, kept], basis, np.zeros((0, outputs)), values[kept] ** 2 / runs
        )
    return _reduce_wide(training, span, centred)


def _reduce_wide(training: Training, span: Array, centred: bool) -> Reduction:
    runs, outputs = training.y.shape
    variables = _variables(training)
    weights = _weights(training)
    offset = np.empty(outputs)
    gram, own, current = np.zeros((runs, runs)), np.zeros((runs, runs)), variables[0]
    for columns, block in _column_blocks(training):
        offset[columns], y = _centre(block, centred)
        y *= np.sqrt(weights[columns])
        edges = np.flatnonzero(np.diff(variables[columns], prepend=-1, append=-1))
        for first, last in zip(edges[:-1], edges[1:], strict=True):
            if variables[columns][first] != current:
                gram += own / (own.trace() or 1)
                own, current = np.zeros((runs, runs)), variables[columns][first]
            own += y[:, first:last] @ y[:, first:last].T
    gram = runs * (gram + own / (own.trace() or 1))

    values, vectors = np.linalg.eigh(gram)
    order = np.flatnonzero(values > LEAST_VARIANCE * values[-1])[::-1]
    values, vectors = values[order], vectors[:, order]
    large = 8 * len(values) * outputs > BASIS_BYTES
    kept = max(1, int(BASIS_BYTES / (4 * outputs))) if large else len(values)
    coefficients, dropped = vectors[:, :kept] * np.sqrt(values[:kept]), vectors[:, kept:]
    _, singular, rotation = np.linalg.svd(_without(span, coefficients), full_matrices=False)
    projection = rotation @ (vectors[:, :kept] / np.sqrt(values[:kept])).T

    basis = np.empty((len(projection), outputs), dtype=np.float32 if large else float)
    # Random sums of the dropped components have the right covariance on average.
    sketch = np.random.default_rng(0).standard_normal((REMAINDER_ROWS * bool(dropped.size), dropped.shape[1]))
    remainder = np.empty((len(sketch), outputs))
    for columns, block in _column_blocks(training):
        y = _centre(block, centred)[1]
        basis[:, columns] = projection @ y
        if dropped.size:
            left = dropped.T @ y
            rows = sketch @ left
            remainder[:, columns] = rows * np.sqrt(
                (left**2).sum(axis=0) / (runs * (rows**2).sum(axis=0) + 1e-300)
            )
    return Reduction(offset, coefficients @ rotation.T, basis, remainder, singular**2 / runs)


def _column_blocks(training: Training) -> Iterator[tuple[slice, Array]]:
    runs, outputs = training.y.shape
    for columns in blocks(outputs, runs, BLOCK_VALUES):
        yield columns, np.asarray(training.y[:, columns], dtype=float)


def _centre(y: Array, centred: bool) -> tuple[Array, Array]:
    """The offset, and what is left, which for a constant output is exactly zero."""
    moving = varies(y)
    offset = np.where(moving, y.mean(axis=0) * centred, y[0])
    left = y - offset
    left[:, ~moving] = 0
    return offset, left


def _without(span: Array, y: Array) -> Array:
    return y - span @ (span.T @ y)


def _variables(training: Training) -> Array:
    return np.zeros(training.y.shape[1], dtype=int) if training.variables is None else training.variables


def _weights(training: Training) -> Array:
    """An output of no weight must still be predicted, so it keeps a trace of one."""
    if training.weights is None:
        return np.ones(training.y.shape[1])
    return np.maximum(training.weights, 1e-6 * training.weights.max())


def _balance(training: Training, squares: Array) -> Array:
    """Weights under which every variable has a total variance of one."""
    variables, weights = _variables(training), _weights(training)
    totals = np.bincount(variables, squares * weights)[variables] / len(training.x)
    return np.divide(weights, totals, out=np.zeros(len(squares)), where=squares > 0)
