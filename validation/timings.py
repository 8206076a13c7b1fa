"""Seconds and peak memory of each feature, at a usual size and at ten times the runs, outputs and points."""

import argparse
import subprocess
import sys
import tempfile
import warnings
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from common import watched
from scipy import signal

import emulate as em

SIZES = {
    "usual": (80, 2000, 500),
    "10x runs": (800, 2000, 500),
    "10x outputs": (80, 20_000, 500),
    "10x points": (80, 2000, 5000),
}
SPACE = dict.fromkeys(("speed", "spread", "decay", "source", "season", "idle"), (0.5, 1.5))


def plume(cells, speed, spread, decay, source, season, idle):
    """A drifting, spreading cloud, on which no default was chosen."""
    place, time = np.linspace(0, 10, cells // 20), np.linspace(1, 4, 20)[:, None]
    cloud = np.exp(-((place - speed * time) ** 2) / (4 * spread * time) - 0.2 * decay * time)
    values = source * cloud / np.sqrt(spread * time) * (1 + 0.3 * np.sin(season * time))
    return xr.Dataset({"tracer": (("time", "place"), values)}, {"time": time[:, 0], "place": place})


def command(line):
    subprocess.run([sys.executable, "-m", "emulate", *line.split()], check=True, capture_output=True)


def emulation(measure, runs, cells, points):
    x = measure("design", em.design, SPACE, runs, seed=0)
    new = pd.DataFrame(
        np.random.default_rng(0).uniform(0.52, 1.48, (points, len(SPACE))), columns=list(SPACE)
    )
    y = measure("run", em.run, lambda **inputs: plume(cells, **inputs), x, store="store").outputs.load()
    Path("runs").mkdir()
    for run in x.index:
        y.sel(run=run, drop=True).to_netcdf(f"runs/plume_id_{run}.nc")
    x.to_csv("design.csv")
    new.to_csv("points.csv", index=False)
    observed = plume(cells, 1.1, 0.9, 1.2, 0.8, 1.0, 1.0)
    observed.to_netcdf("observed.nc")

    measure("open_ensemble", lambda: em.open_ensemble("runs", "design.csv").outputs.load())
    for name in ("separable", "pca", "lmc", "outputs_as_inputs"):
        measure(f"fit {name}", em.Emulator(name).fit, x, y)
    emulator = measure("fit default", em.Emulator().fit, x, y)
    measure("save", emulator.save, "model.nc")
    measure("load", em.load, "model.nc")
    measure("predict", lambda: emulator.predict(new).std)
    measure("sample", emulator.sample, new, 2)
    measure("derive, linear", lambda: emulator.derive(lambda y: y.tracer.mean("place")).predict(new).std)
    measure(
        "derive, nonlinear", lambda: emulator.derive(lambda y: y.tracer.max("place")).predict(new[::25]).std
    )
    truth = xr.concat([plume(cells, **row) for _, row in new[::10].iterrows()], "run")
    check = measure("validate", emulator.validate, new[::10].reset_index(drop=True), truth)
    measure("report", check.to_html, "report.html")
    measure("sobol", em.sobol, emulator)
    measure("history_match", lambda: em.history_match(emulator, observed, error=0.02).next_design(20))
    measure("calibrate", em.calibrate, emulator, observed, error=0.2)
    for line in (
        "--help",
        "inspect runs -d design.csv",
        "fit runs -d design.csv --strategy separable -o quick.nc",
        "predict model.nc points.csv -o predictions.nc",
        "validate quick.nc",
        "sobol quick.nc",
        "match quick.nc observed.nc --error 0.02",
    ):
        measure(f"emulate {line.split()[0]}", command, line)


def series(measure, length):
    rng = np.random.default_rng(0)
    u = rng.uniform(-1, 1, length)
    y = signal.lfilter([0, 0.5], [1, -0.7], np.tanh(2 * u)) + 0.05 * rng.standard_normal(length)
    for model in (em.systems.NARX(lags=2), em.systems.NOE(lags=2), em.systems.StateSpace(states=2)):
        measure(type(model).__name__, lambda model=model: model.fit(u, y).simulate(u, initial=y[:5]).std)
    measure(
        "TemporalGP", lambda: em.systems.TemporalGP().fit(np.arange(length), y).predict(np.arange(length)).std
    )
    wall = em.TruncatedGaussian(np.zeros(10), np.eye(10), [em.Linear(np.ones(10), -3)])
    measure("TruncatedGaussian", wall.sample, 10 * length)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", default=list(SIZES), choices=SIZES)
    options = parser.parse_args()
    warnings.simplefilter("ignore", em.DataWarning)
    results = {}
    for size in options.sizes:

        def measure(name, function, *args, size=size, **kwargs):
            result, seconds, peak = watched(function, *args, **kwargs)
            results.setdefault(size, {})[name] = f"{seconds:.2f} s, {peak:.1f} GB"
            print(size, name, results[size][name], sep="; ", file=sys.stderr)
            return result

        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            importing = [sys.executable, "-c", "import emulate; emulate.Emulator"]
            measure("import Emulator", subprocess.run, importing, check=True)
            emulation(measure, *SIZES[size])
            if size in ("usual", "10x runs"):
                series(measure, 4 * SIZES[size][0])
    print(pd.DataFrame(results).reindex(results[options.sizes[0]]).to_string(na_rep=""))


if __name__ == "__main__":
    main()
