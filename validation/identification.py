"""Free-simulation RMSE on the measured series, against the published figures for GP-NARX."""

import argparse
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from common import geometric_mean, timed

import emulate as em

# Lags, the outputs that start the simulation, and the RMSE of GP-NARX (Doerr and others 2017, Champneys and
# others 2024). For silverbox the last figure is this project's target.
SERIES = {
    "actuator": (10, 10, 0.638),
    "ballbeam": (10, 10, 0.0773),
    "drives": (10, 10, 0.689),
    "furnace": (3, 3, 1.200),
    "dryer": (2, 2, 0.286),
    "tanks": (9, 9, 0.622),
    "silverbox": (10, 50, 0.0005),
}


def measure(model, path, lags, known, reference):
    table = pd.read_csv(path)
    train, test = (table[table["split"] == part] for part in ("train", "test"))
    fitted, fitting = timed(model(lags).fit, train["u"], train["y"])
    p, simulating = timed(fitted.simulate, test["u"], initial=test["y"].iloc[:known])
    errors = (p.mean - test["y"]).iloc[known:]
    rmse, coverage = np.sqrt(np.mean(errors**2)), np.mean(errors.abs() <= 1.96 * p.std.iloc[known:])
    return {
        "rmse": rmse,
        "ratio": rmse / reference,
        "coverage": coverage,
        "fit s": fitting,
        "simulate s": simulating,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, default=Path("../shared/data"))
    parser.add_argument(
        "--models", nargs="+", default=["NOE"], choices=["NOE", "BoxJenkins", "NARX", "NARMAX", "NFIR"]
    )
    parser.add_argument("--only", nargs="+", default=list(SERIES), choices=SERIES)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("once", em.DataWarning)
    for name in options.models:
        model = partial(getattr(em.systems, name), seed=options.seed)
        rows = {
            each: measure(model, options.data / "series" / f"{each}.csv", *SERIES[each])
            for each in options.only
        }
        table = pd.DataFrame(rows).T
        print(name, table.to_string(float_format="{:.4g}".format), sep="\n")
        if len(ratios := table["ratio"].drop("silverbox", errors="ignore")):
            print(
                f"Against GP-NARX: geometric mean {geometric_mean(ratios):.3f} (target 0.75), worst "
                f"{ratios.max():.3f} (1.05)\n"
            )


if __name__ == "__main__":
    main()
