"""Splitting runs for cross-validation."""

import numpy as np

from emulate.arrays import Array
from emulate.errors import InputError
from emulate.settings import check_count
from emulate.strategies.contract import Training


def folds(training: Training, count: int = 5, seed: int = 0) -> list[Array]:
    """The held-out rows of at most `count` folds of about equal size.

    Groups stay together. Without groups, so do runs with the same inputs, which would give each other away.
    """
    check_count("folds", count, 2)
    labels = training.x if training.groups is None else training.groups
    _, group, sizes = np.unique(labels, axis=0, return_inverse=True, return_counts=True)
    if len(sizes) < 2:
        raise InputError("Cross-validation needs at least two groups of runs, but all the runs are in one.")
    order = np.random.default_rng(seed).permutation(len(sizes))
    filled = np.zeros(min(count, len(sizes)), dtype=int)
    fold_of_group = np.empty(len(sizes), dtype=int)
    for index in order[np.argsort(-sizes[order], kind="stable")]:
        fold_of_group[index] = filled.argmin()
        filled[fold_of_group[index]] += sizes[index]
    return [np.flatnonzero(fold_of_group[group.ravel()] == fold) for fold in range(len(filled))]
