"""Coverage of free simulations after short records, under noise from white to a random walk."""

import argparse
import warnings

import numpy as np
import pandas as pd
from scipy import signal

import emulate as em

STEPS, KNOWN, WARM_UP = 150, 3, 300
# The noise's slower pole, and a factor that brings it to about a sixth of the response within a record.
NOISES = {0.0: 0.15, 0.8: 0.05, 0.95: 0.025, 0.99: 0.015, 1.0: 0.0125}


def record(pole, rng):
    u, shocks, white = rng.standard_normal((3, WARM_UP + 2 * STEPS))
    u = signal.lfilter([1], np.poly([0.7, 0.7]), u)
    u /= u.std()
    noise = signal.lfilter([NOISES[pole]], np.poly([pole, 0.5 * (pole > 0)]), shocks) + 0.02 * white
    return u[WARM_UP:], (signal.lfilter([0, 0, 0.25, 0.2], [1, -0.55], u) + noise)[WARM_UP:]


def coverage(model, u, y):
    p = model.fit(u[:STEPS], y[:STEPS]).simulate(u[STEPS:], initial=y[STEPS : STEPS + KNOWN])
    return np.mean((np.abs(p.mean - y[STEPS:]) <= 1.96 * p.std)[KNOWN:])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=4, help="for each kind of noise")
    options, rng = parser.parse_args(), np.random.default_rng(0)
    warnings.simplefilter("ignore", em.DataWarning)
    models = {"NOE": em.systems.NOE(KNOWN), "StateSpace": em.systems.StateSpace()}
    rows = [
        {"pole": pole} | {name: coverage(model, *series) for name, model in models.items()}
        for pole in NOISES
        for series in [record(pole, rng) for _ in range(options.records)]
    ]
    table = pd.DataFrame(rows).groupby("pole").mean().T
    print(table.assign(all=table.mean(axis=1)).to_string(float_format="{:.2f}".format))


if __name__ == "__main__":
    main()
