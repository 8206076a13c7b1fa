"""Constrained predictions of the WOFOST crop model: whether the physics holds, and what the scores become.

Leaf area (LAI) is never negative and total biomass (TAGP) never falls. The last two rows of each variable add
that grain (TWSO) never falls: a hard case, since grain rests at exactly zero for weeks. Soil moisture (SM) is
left free. The CRPS is that of the draws themselves, because neither distribution is Gaussian.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

import emulate as em
from emulate.diagnostics.scores import varies

CONSTRAINTS = [em.Bounds("LAI", lower=0), em.Monotone("TAGP", "time")]
WITH_GRAIN = [*CONSTRAINTS, em.Monotone("TWSO", "time")]
CLIPPED = [replace(constraint, clip=True) for constraint in WITH_GRAIN]
VARIABLES = ["LAI", "TAGP", "TWSO", "SM"]
RESTING_DAYS = 7


def broken(name, draws):
    """Whether each (draw, run) series breaks its constraint."""
    if name == "LAI":
        return (draws < 0).any(axis=-1)
    return (np.diff(draws) < 0).any(axis=-1) & (name != "SM")


def scores(draws, observed):
    """NRMSE, CRPS and 95% coverage, relative to the spread between test runs."""
    count, ordered = len(draws), np.sort(draws, axis=0)
    half_distance = np.tensordot(2 * np.arange(count) - count + 1, ordered, 1) / (count * (count - 1))
    low, high = np.quantile(ordered, [0.025, 0.975], axis=0)
    spread = np.sqrt(observed.var(axis=0).mean())
    return {
        "nrmse": np.sqrt(np.mean((draws.mean(axis=0) - observed) ** 2)) / spread,
        "crps": np.mean(np.abs(draws - observed).mean(axis=0) - half_distance) / spread,
        "coverage": np.mean((low <= observed) & (observed <= high)),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, default=Path("../shared/data"))
    parser.add_argument("--strategy", help="by default, the emulator's default")
    parser.add_argument("--draws", type=int, default=400)
    options = parser.parse_args()

    data = xr.load_dataset(options.data / "ensembles" / "wofost.nc")
    train, test = (data.isel(run=data.split.values == split) for split in ("train", "test"))
    emulator = em.Emulator(options.strategy).fit(train.x, train[VARIABLES])
    free = emulator.sample(test.x, options.draws, seed=0)
    held = emulator.sample(test.x, options.draws, seed=0, constraints=CONSTRAINTS)
    with_grain = emulator.sample(test.x, options.draws, seed=0, constraints=WITH_GRAIN)
    clipped = emulator.sample(test.x, options.draws, seed=0, constraints=CLIPPED)

    rows = {}
    for name in VARIABLES:
        scored = varies(train[name].values)
        methods = {
            "free": free[name].values,
            "truncated": held[name].values,
            "with grain": with_grain[name].values,
            "clipped, with grain": clipped[name].values,
        }
        for method, draws in methods.items():
            rows[name, method] = {"broken": broken(name, draws).mean()}
            rows[name, method] |= scores(draws[..., scored], test[name].values[:, scored])
    print(pd.DataFrame(rows).T.round(4).to_string())
    observed = test.TAGP.values
    resting = (np.diff(observed) < 1e-6).sum(axis=1) >= RESTING_DAYS
    for label, runs in (("at least", resting), ("fewer than", ~resting)):
        before, after = (scores(draws.TAGP.values[:, runs], observed[runs])["crps"] for draws in (free, held))
        print(f"{runs.sum()} runs with {label} {RESTING_DAYS} flat days: TAGP CRPS x {after / before:.2f}")


if __name__ == "__main__":
    main()
