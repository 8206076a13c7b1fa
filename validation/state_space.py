"""StateSpace on five measured series, against the best published figures. About a minute.

Each test part is simulated freely from its first few outputs, which are not scored.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from common import geometric_mean, timed

from emulate.systems import StateSpace

# The outputs that start a simulation, and the best published RMSE.
SERIES = {
    "actuator": (10, 0.433),
    "ballbeam": (10, 0.045),
    "drives": (10, 0.332),
    "furnace": (3, 1.195),
    "dryer": (2, 0.082),
}
TARGET = 1.15


def score(table, lags, model):
    train, test = (table[table["split"] == split] for split in ("train", "test"))
    _, seconds = timed(model.fit, train["u"], train["y"])
    simulation = model.simulate(test["u"], initial=test["y"][:lags])
    errors, std = (test["y"] - simulation.mean)[lags:], simulation.std[lags:]
    return {
        "rmse": np.sqrt(np.mean(errors**2)),
        "coverage": np.mean(abs(errors) <= 1.96 * std),
        "seconds": seconds,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, default=Path("../shared/data"))
    parser.add_argument("--learning", default=StateSpace.learning)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rows = {}
    for name, (lags, published) in SERIES.items():
        model = StateSpace(learning=options.learning, seed=options.seed)
        row = score(pd.read_csv(options.data / "series" / f"{name}.csv"), lags, model)
        rows[name] = row | {"published": published, "ratio": row["rmse"] / published}
    table = pd.DataFrame(rows).T
    print(table.to_string(float_format="{:.3g}".format))
    print(f"Geometric mean of the ratios: {geometric_mean(table['ratio']):.3f} (target: at most {TARGET})")


if __name__ == "__main__":
    main()
