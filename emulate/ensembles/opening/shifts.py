"""Runs that may each belong to the row before or after that of their id.

Ids cannot tell a run 0 that is missing from runs that count from 1, but the outputs often can.
"""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd

from emulate.arrays import Array
from emulate.ensembles.checks.fingerprints import Fingerprints
from emulate.ensembles.ensemble import name_runs
from emulate.errors import InputError

SAMPLED_VARIABLES = 20
# The chances at which outputs count as following the inputs: to overrule the ids, and to confirm them.
OVERRULING, CONFIRMING = 1e-3, 0.1
UNRELATED = 0.01


def check_not_shifted(
    design: pd.DataFrame, labels: Collection[Any], usable: Mapping[Any, Fingerprints]
) -> None:
    """Refuse a pairing that the outputs contradict, or that only they could confirm and do not.

    `labels` are the ids of all runs that have outputs, whether or not they have a row.
    """
    found = pd.Index(sorted(set(labels), key=str))
    if design.index.dtype.kind != "i" or found.dtype.kind != "i":
        return
    first = design.index.min()
    for shift in (1, -1):
        if (found - shift).isin(design.index).sum() < found.isin(design.index).sum():
            continue
        runs = [run for run in usable if run - shift in design.index]
        inputs = design.apply(lambda column: pd.factorize(column, sort=True)[0])
        outputs = _ranks([usable[run] for run in runs])
        own, other = (_fit(inputs.loc[rows].to_numpy(), outputs) for rows in (runs, np.subtract(runs, shift)))
        overruled = _better(other, own, OVERRULING)
        if overruled or (
            shift == 1 and first == 0 and found.min() == 1 and not _better(own, other, CONFIRMING)
        ):
            cause = "and their outputs follow the inputs only if" if overruled else "so it may be that"
            raise InputError(
                f"The runs are numbered {name_runs(sorted(found))} and the table's rows {first} to "
                f"{design.index.max()}, {cause} row {first} is for run {first + shift}. If it is, give "
                f"first_id={first + shift}. If equal ids belong together, give first_id={first}."
            )


def _ranks(runs: list[Fingerprints]) -> Array:
    """Some values of each run, as ranks among the runs, so that no extreme run decides alone."""
    names = [name for run in runs[:1] for name, one in run.items() if one.filled][:SAMPLED_VARIABLES]
    values = [
        [value for name in names for value in (run[name].low, run[name].high, *run[name].sample)]
        for run in runs
    ]
    return pd.DataFrame(values).rank().to_numpy()


def _fit(x: Array, y: Array) -> tuple[float, float]:
    """The share of the variance of `y` that `x` leaves, and the chance of so little if they are unrelated."""
    from scipy import special

    from emulate.labels.training.pairing import unexplained

    if (freedom := len(x) - x.shape[1] - 1) < 1:
        return 1.0, 1.0
    left = min(unexplained(x, y), 1.0)
    return left, float(special.betainc(freedom / 2, x.shape[1] / 2, left))


def _better(fit: tuple[float, float], rival: tuple[float, float], level: float) -> bool:
    """In a sorted design neighbouring rows are alike, and both pairings fit beyond chance."""
    (left, chance), (rival_left, rival_chance) = fit, rival
    return chance < level and (rival_chance > max(UNRELATED, 10 * chance) or 2 * left + 1e-9 < rival_left)
