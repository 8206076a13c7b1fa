import numpy as np
import pandas as pd
import pytest
import xarray as xr

import emulate as em
from tests.studies.known import known, runs, series


@pytest.mark.parametrize("wrap", [lambda y: y, xr.DataArray.to_dataset, lambda y: {"y": y}])
def test_flags_outside_a_declared_range_are_not_observations(wrap):
    observed = xr.DataArray([0.4, 255, 0.6], {"cell": [0, 10, 20]}, name="y", attrs={"valid_max": 100})
    with pytest.warns(em.DataWarning, match="1 observations lie outside their declared valid range"):
        match = em.history_match(known(np.copy, "abc"), wrap(observed), 0.01)
    assert match.plausible([[0.4, 0.9, 0.6], [0.4, 0.9, 0.1]]).values.tolist() == [True, False]
    assert observed[1] == 255


def test_a_table_of_places_is_the_field_that_it_lists():
    x = runs(12)[0]
    emulator = em.Emulator("separable").fit(x, series(x) * xr.DataArray([1.0, 2.0], {"lat": [60, 10]}))
    table = pd.DataFrame({"Lat": [10, 60, 10], "year": [2004, 2001, 2000], "y": [5.0, 3.0, 6.0]})
    table = table.rename(columns={"y": (name := emulator.outputs_.names[0])})
    error = pd.Series([0.1, 0.2, 0.4])
    named = table.set_axis(pd.Index(list("pqr"), name="station"))
    at = emulator.predict(x[:1])
    cells = {"lat": xr.DataArray(table.Lat), "year": xr.DataArray(table.year)}
    mean, std = (each.sel(cells).values[0] for each in (at.mean, at.std))
    right = abs(table[name] - mean) / np.hypot(error, std)
    indexed = table.assign(sd=error).set_index(["Lat", "year"])
    for observed, sizes in [
        (table, error),
        (named, {name: error.set_axis(named.index)}),
        (indexed[name], indexed.sd),
    ]:
        scores = em.history_match(emulator, observed, sizes).by_output(x[:1])
        np.testing.assert_allclose(scores.sel(cells).values[0], right, rtol=1e-3)
        assert scores.count() == 3
    with pytest.raises(em.InputError, match="repeated or incomplete row, at lat 10, year 2004"):
        em.calibrate(emulator, pd.concat([table, table]), 0.1)
