import netCDF4
import numpy as np
import pytest
import xarray as xr

import emulate as em
from emulate.labels.ranges import without_invalid
from tests.ensembles.runs import DESIGN, IDS, open_noisily

FIELD = np.random.default_rng(0).uniform(20, 80, 200)


def write(path, values, dtype="f4", **attrs):
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("cell", len(values))
        variable = file.createVariable("cover", dtype, "cell")
        variable[:] = values
        variable.setncatts(attrs)


def read(path):
    """The netCDF library follows the conventions to the letter."""
    with netCDF4.Dataset(path) as file:
        return file["cover"][:].astype(float).filled(np.nan)


@pytest.mark.parametrize(
    ("marks", "dtype", "attrs"),
    [
        ([-1], "f4", {"valid_min": np.float32(0)}),
        ([137.5], "f4", {"valid_max": np.float32(100)}),
        (np.geomspace(1e4, 1e9, 120), "f4", {"valid_range": np.float32([0, 100])}),
        ([101, 102, 102], "i2", {"valid_range": np.int16([0, 100])}),
        ([-5, 251], "i2", {"valid_range": np.int16([0, 250]), "scale_factor": 0.004, "add_offset": 1.0}),
        ([-5], "i1", {"valid_range": np.int8([0, -6]), "_Unsigned": "true"}),
    ],
)
def test_values_outside_the_valid_range_are_missing(tmp_path, marks, dtype, attrs):
    for run in IDS:
        write(tmp_path / f"{run}.nc", np.append(marks, FIELD + run), dtype, **attrs)
    expected = np.array([read(tmp_path / f"{run}.nc") for run in IDS])
    assert np.isnan(expected).sum() == len(marks) * len(IDS)
    runs = open_noisily(tmp_path, DESIGN)
    np.testing.assert_allclose(runs.outputs.cover, expected)
    assert [problem.kind for problem in runs.problems] == ["fill value"]
    means = open_noisily(tmp_path, DESIGN, preprocess=lambda run: run.cover.mean()).outputs.cover
    np.testing.assert_allclose(means, np.nanmean(expected, axis=1), rtol=1e-6)
    with xr.open_dataset(tmp_path / f"{IDS[0]}.nc") as first:
        np.testing.assert_allclose(without_invalid(first).cover, expected[0])


def ensemble(values, **attrs):
    return xr.Dataset({"cover": (("member", "cell"), values, attrs)}, {"member": IDS})


@pytest.mark.parametrize("valid_range", [[0, 88], [23, 100], [0, 1], [200, 300], [0, 30]])
def test_a_range_that_the_model_overshoots_or_in_other_units_cuts_nothing_off(valid_range):
    values = np.add.outer(IDS, FIELD)
    values[:, :50] = 0 if valid_range == [0, 1] else values[:, :50]
    runs = open_noisily(ensemble(values, valid_range=valid_range), DESIGN)
    np.testing.assert_array_equal(runs.outputs.cover, values)
    assert [problem.kind for problem in runs.problems] == ["beyond range"]


def test_one_runs_flag_is_a_gap_and_masks_nothing_in_other_runs():
    values = np.add.outer(IDS, FIELD)
    values[2, 0] = 90
    runs = open_noisily(ensemble(values, valid_max=88), DESIGN)
    assert values[4].max() > 90
    assert np.argwhere(runs.outputs.cover.isnull().values).tolist() == [[2, 0]]
    assert runs.problems.runs("gaps") == [IDS[2]]


@pytest.mark.parametrize("mark", [-1, 7.5])
def test_a_run_whose_one_value_is_invalid_has_failed(mark):
    runs = open_noisily(ensemble(np.c_[[0.1, 0.3, mark, 0.9, 0.5, 0.6]], valid_range=[0, 1]), DESIGN)
    assert runs.problems.runs("failed") == runs.problems.runs() == [IDS[2]]


def test_a_store_keeps_the_range_of_packed_values(tmp_path):
    def simulator(a, b):
        write(
            path := tmp_path / "out.nc",
            np.append(251, a * FIELD),
            "i2",
            valid_max=np.int16(250),
            scale_factor=0.01,
        )
        return xr.load_dataset(path)

    with pytest.warns(em.DataWarning, match="such as 2.51, are read as missing"):
        runs = em.run(simulator, DESIGN.set_index("id"), workers=0)
    assert runs.outputs.cover.count("run").values.tolist() == [0] + [6] * 200
