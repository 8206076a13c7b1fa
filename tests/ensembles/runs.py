"""Six small runs whose outputs show which row they belong to."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import emulate as em

IDS = [10, 2, 0, 1, 11, 3]
DESIGN = pd.DataFrame({"id": IDS, "a": np.array(IDS) / 7 + 0.5, "b": np.cos(IDS)})
TIME = xr.date_range("2001-01-01", periods=4, freq="MS", calendar="360_day", use_cftime=True)
PATTERN = np.arange(1.0, 13).reshape(4, 3)


def simulate(run):
    a = run / 7 + 0.5
    return xr.Dataset(
        {
            "tas": (("time", "lat"), a * PATTERN, {"units": "K", "grid_mapping": "crs"}),
            "season": ((), a + 100, {"units": "days"}),
            "land": ("lat", [1, 0, 1]),
            "lat_bnds": (("lat", "bnds"), [[-1, 1], [1, 3], [3, 5]]),
            "crs": ((), 0, {"grid_mapping_name": "latitude_longitude"}),
        },
        {"time": TIME, "lat": ("lat", [0.1, 2.0, 4.0], {"bounds": "lat_bnds"})},
    )


def all_runs(dim="member"):
    return xr.concat(map(simulate, IDS), pd.Index(IDS, name=dim), data_vars=["tas", "season"])


def write_runs(folder, changes=None):
    for run in IDS:
        (changes or {}).get(run, lambda same: same)(simulate(run)).to_netcdf(folder / f"g50_id_{run}_0.nc")


def assert_paired(runs, ids=IDS, name="tas"):
    assert runs.inputs.index.tolist() == runs.outputs[runs.dim].values.tolist() == ids
    expected = runs.inputs.a.to_numpy()[:, None, None] * PATTERN
    np.testing.assert_allclose(runs.outputs[name].transpose(runs.dim, "time", "lat"), expected, rtol=1e-6)


def open_noisily(*arguments, **options):
    with pytest.warns(em.DataWarning, match="there are problems"):
        return em.open_ensemble(*arguments, **options)
