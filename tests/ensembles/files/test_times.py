import numpy as np
import pytest
import xarray as xr

from emulate.ensembles.files.reading import open_file


@pytest.mark.parametrize(
    "other", [{"calendar": "360_day"}, {"calendar": "standard"}, {"units": "hours since 2000-01-01"}]
)
def test_equal_numbers_in_other_units_or_calendars_are_other_dates(tmp_path, other):
    for name, attrs in {"first.nc": {}, "second.nc": other}.items():
        attrs = {"units": "days since 2000-01-01", "calendar": "noleap", "axis": "T"} | attrs
        xr.Dataset(coords={"time": ("time", np.arange(0, 900, 100), attrs)}).to_netcdf(tmp_path / name)
        with open_file(tmp_path / name) as ours, xr.open_dataset(tmp_path / name) as theirs:
            assert list(map(repr, ours.time.values)) == list(map(repr, theirs.time.values))
            assert (ours.time.attrs, ours.time.encoding) == (theirs.time.attrs, theirs.time.encoding)
