"""The time that `run` adds to each run: starting workers, storing, reading back and stacking.

The target is under 10 ms a run on 10,000 runs. `--runs 2000` takes under a minute.
"""

import argparse
import tempfile
from contextlib import nullcontext

import numpy as np
from common import timed

import emulate as em


def numbers(a, b):
    return {"sum": a + b, "product": a * b}


def series(a, b):
    import xarray as xr

    year = np.arange(1900, 2020)
    return xr.DataArray(a + b * year, {"year": year}, name="level", attrs={"units": "m"})


def cluster():
    from distributed import Client

    # Without a dashboard, the scheduler would still serve its status on every interface.
    loopback = {"host": "127.0.0.1", "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    return Client(n_workers=2, threads_per_worker=1, dashboard_address=None, **loopback)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10_000)
    count = parser.parse_args().runs
    design = em.design({"a": (0, 1), "b": (0, 1)}, count)
    for place, workers in (("local processes", nullcontext), ("LocalCluster", cluster)):
        with workers():
            for simulator in (numbers, series):
                with tempfile.TemporaryDirectory() as store:
                    runs, first = timed(em.run, simulator, design, store=store)
                    _, again = timed(em.run, simulator, design, store=store)
                print(
                    f"{place:<16} {simulator.__name__:<8} {len(runs)} runs: "
                    f"{1e3 * first / count:.1f} ms a run; {1e3 * again / count:.1f} ms a run to resume",
                    flush=True,
                )


if __name__ == "__main__":
    main()
