"""Opening 500 run files against `xarray.open_mfdataset`, and the peak memory of fitting `pism`."""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import xarray as xr
from common import timed

import emulate as em

SHAPE = (12, 120, 182)  # 1.05 MB in single precision
REPEATS = 3


def write_runs(folder, count):
    """Write files with a calendar and bounds. Returns the design, and the files in its order."""
    rng = np.random.default_rng(0)
    months = xr.date_range("2001-01-01", periods=SHAPE[0], freq="MS", calendar="noleap", use_cftime=True)
    lat, lon = np.linspace(-89, 89, SHAPE[1]), np.linspace(0, 358, SHAPE[2])
    files = [folder / f"tas_id_{run}.nc" for run in range(count)]
    for file in files:
        values = {
            "tas": (("time", "lat", "lon"), rng.random(SHAPE, dtype=np.float32), {"units": "K"}),
            "lat_bnds": (("lat", "bnds"), lat[:, None] + [-0.75, 0.75]),
        }
        coords = {"time": months, "lat": ("lat", lat, {"bounds": "lat_bnds"}), "lon": lon}
        xr.Dataset(values, coords).to_netcdf(file)
    return pd.DataFrame(rng.random((count, 5)), columns=list("abcde")).rename_axis("id"), files


def write_series(folder, count):
    """Write fifty years of daily values a run."""
    rng = np.random.default_rng(0)
    time = ("time", np.arange(50 * 365.0), {"units": "days since 1950-01-01", "calendar": "noleap"})
    files = [folder / f"tas_id_{run}.nc" for run in range(count)]
    for file in files:
        xr.Dataset({"tas": ("time", rng.random(50 * 365))}, {"time": time}).to_netcdf(file)
    return pd.DataFrame(rng.random((count, 5)), columns=list("abcde")).rename_axis("id"), files


def compare_opening(write, count, what):
    with tempfile.TemporaryDirectory() as name:
        design, files = write(Path(name), count)

        def ours():
            return em.open_ensemble(name, design).outputs.load()

        def theirs():
            with xr.open_mfdataset(files, combine="nested", concat_dim="run", data_vars="all") as runs:
                return runs.load()

        np.testing.assert_array_equal(ours().tas, theirs().tas)
        seconds = np.min([[timed(ours)[1], timed(theirs)[1]] for _ in range(REPEATS)], axis=0)
    print(f"{count} {what}: open_ensemble {seconds[0]:.2f} s, open_mfdataset {seconds[1]:.2f} s")
    print(f"open_ensemble is {seconds[1] / seconds[0]:.2f} times as fast (aim: 10)")


def measure_fit(path):
    """Sample the resident memory of `emulate fit` and its workers together."""
    with tempfile.TemporaryDirectory() as folder:
        command = [
            sys.executable,
            "-m",
            "emulate",
            "fit",
            path,
            "--groups",
            "block",
            "-o",
            f"{folder}/model.nc",
        ]
        process, peak = psutil.Popen(command, stdout=subprocess.DEVNULL), 0
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                # Until it starts its own program, a forked child reports its parent's memory.
                workers = [one for one in process.children(True) if one.cmdline() != process.cmdline()]
                peak = max(peak, sum(one.memory_info().rss for one in [process, *workers]))
            time.sleep(0.02)
    if process.returncode:
        raise SystemExit("emulate fit failed")
    print(f"Fitting {path.name} peaks at {peak / 1e9:.2f} GB (target: under 1.5)")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, default=Path("../shared/data"))
    parser.add_argument("--only", choices=["speed", "memory"])
    parser.add_argument("--files", type=int, default=500)
    arguments = parser.parse_args()
    if arguments.only != "memory":
        compare_opening(write_runs, arguments.files, "files of 1 MB")
        compare_opening(write_series, arguments.files // 5, "daily series")
    if arguments.only != "speed":
        measure_fit(arguments.data / "ensembles/pism.nc")
