import numpy as np
import pytest
import xarray as xr

import emulate as em
from tests.studies.known import known


@pytest.mark.parametrize("wrap", [lambda y: y, xr.DataArray.to_dataset, lambda y: {"y": y}])
def test_flags_outside_a_declared_range_are_not_observations(wrap):
    observed = xr.DataArray([0.4, 255, 0.6], {"cell": [0, 10, 20]}, name="y", attrs={"valid_max": 100})
    with pytest.warns(em.DataWarning, match="1 observations lie outside their declared valid range"):
        match = em.history_match(known(np.copy, "abc"), wrap(observed), 0.01)
    assert match.plausible([[0.4, 0.9, 0.6], [0.4, 0.9, 0.1]]).values.tolist() == [True, False]
    assert observed[1] == 255
