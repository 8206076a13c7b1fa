"""Treat each test run as the observation: is the truth kept by history matching, and covered by calibration?

The error is a share of the outputs' spread over the training runs, and noise of that size is added.
"""

import warnings

import numpy as np
import pandas as pd
import xarray as xr
from common import arguments

import emulate as em


def score(emulator, truth, observed, error, candidates, calibrating, steps):
    row = {}
    for method in ("pointwise", "field"):
        match = em.history_match(emulator, observed, error, method=method)
        row[f"{method} kept"] = match.plausible(truth).item()
        row[f"{method} left"] = float(match.plausible(candidates).mean())
    if calibrating:
        result = em.calibrate(emulator, observed, error, steps=steps)
        ends, values = result.interval(0.9), truth.iloc[0]
        row |= {"converged": result.converged, "steps": result.chains.steps}
        row["covered"] = values.between(ends["lower"], ends["upper"]).mean()
        row["width"] = ((ends["upper"] - ends["lower"]) / (candidates.max() - candidates.min())).median()
    return row


def main():
    parser = arguments(__doc__)
    parser.set_defaults(only=["clm5", "fair"])
    parser.add_argument("--error", type=float, default=0.02, help="as a share of the spread")
    parser.add_argument(
        "--calibrations", type=int, default=100, help="how many of the test runs to calibrate to"
    )
    parser.add_argument("--steps", type=int, help="cut the chains short, which narrows their intervals")
    options = parser.parse_args()
    warnings.simplefilter("ignore", em.DataWarning)
    rng = np.random.default_rng(0)
    for name in options.only:
        data = xr.load_dataset(options.data / "ensembles" / f"{name}.nc")
        x, y, train = data["x"].to_pandas(), data[data.attrs["target"]], data["split"].values == "train"
        emulator = em.Emulator().fit(x[train], y[train])
        error = options.error * float(np.sqrt(y[train].var("run").mean()))
        candidates = em.design(emulator.inputs_.summary(), 512, method="sobol")
        rows = [
            score(
                emulator,
                x.iloc[[run]],
                y[run] + error * rng.standard_normal(y.shape[1:]),
                error,
                candidates,
                calibrating=number < options.calibrations,
                steps=options.steps,
            )
            for number, run in enumerate(np.flatnonzero(~train))
        ]
        table = pd.DataFrame(rows, dtype=float).agg(["mean", "sem"]).T
        print(name, table.round(4).to_string(), sep="\n", flush=True)


if __name__ == "__main__":
    main()
