import numpy as np
import pytest
import xarray as xr

import emulate as em
from tests.ensembles.runs import (
    DESIGN,
    IDS,
    PATTERN,
    TIME,
    all_runs,
    assert_paired,
    open_noisily,
    simulate,
    write_runs,
)


@pytest.mark.parametrize(
    ("change", "kind", "detail"),
    [
        (lambda run: run.assign(tas=run.tas * np.nan), "failed", "tas is NaN throughout"),
        (lambda run: run.assign(tas=run.tas * 0 - 999), "failed", "tas is -999 throughout"),
        (lambda run: run.assign(tas=run.tas.where(run.lat > 1, 1e20)), "failed", "1e+20 in places"),
        (
            lambda run: run.assign(season=np.inf).assign(
                season=lambda r: r.season.assign_attrs(units="days")
            ),
            "failed",
            "season is inf",
        ),
        (lambda run: run.assign(tas=run.tas.where(run.time < TIME[2])), "short", "after 2 of 4 time steps"),
        (
            lambda run: run.assign(tas=run.tas.where(run.lat > 3)),
            "failed",
            "4 values, where most runs have 12",
        ),
        (lambda run: run.isel(time=[0, 1]), "short", "time has length 2, not 4"),
        (lambda run: run.isel(time=[]), "short", "time has length 0"),
        (lambda run: run.drop_vars("tas"), "short", "lacks tas"),
        (lambda run: run.isel(lat=[0, 1]), "different grid", "lat has length 2"),
        (lambda run: run.assign_coords(lat=run.lat + 0.01), "different grid", "lat has other values"),
        (lambda run: run.convert_calendar("noleap", align_on="date"), "different grid", "time"),
        (
            lambda run: run.assign(tas=run.tas.assign_attrs(units="degC")),
            "different units",
            "'degC', not 'K'",
        ),
    ],
)
def test_a_bad_first_run_is_named_and_left_out(tmp_path, change, kind, detail):
    write_runs(tmp_path, {10: change})
    runs = open_noisily(tmp_path, DESIGN)
    [problem] = runs.problems
    assert problem[:2] == (10, kind)
    assert detail in problem.detail
    assert_paired(runs, IDS[1:])


def test_round_off_in_coordinates_is_no_other_grid(tmp_path):
    write_runs(tmp_path, {2: lambda run: run.assign_coords(lat=run.lat.astype("float32"))})
    assert_paired(em.open_ensemble(tmp_path, DESIGN))


def test_copies():
    outputs = all_runs()[["tas"]]
    outputs.tas.loc[{"member": 1}] = outputs.tas.sel(member=2)
    runs = open_noisily(outputs, DESIGN)
    assert runs.problems.runs("copy") == [1]
    assert_paired(runs, [10, 2, 0, 11, 3])
    assert len(open_noisily(outputs, DESIGN, keep_copies=True)) == 6

    repeated = DESIGN.set_index("id")
    repeated.loc[1] = repeated.loc[2]
    assert len(em.open_ensemble(outputs, repeated)) == 6


def test_a_run_with_a_few_gaps_is_named_and_kept():
    outputs = all_runs()[["tas"]]
    outputs.tas[0, 1, 1] = np.nan
    runs = open_noisily(outputs, DESIGN)
    assert (len(runs), runs.problems.runs("gaps")) == (6, [10])


def test_runs_that_die_out_are_kept():
    outputs = all_runs()[["tas"]]
    outputs.tas.loc[{"member": [2, 0, 3]}] = 0
    runs = open_noisily(outputs, DESIGN)
    assert len(runs) == 6
    assert runs.problems.runs("flat") == [0, 3]


def test_sentinels_are_told_from_values():
    outputs = all_runs()[["tas"]]
    masked = open_noisily(outputs.where(outputs.lat > 1, -9999), DESIGN)
    xr.testing.assert_equal(masked.outputs.tas.isnull().all(["run", "time"]), outputs.lat < 1)
    assert len(masked) == 6

    depths = -900 - outputs
    depths.tas[0, 0, 0] = -999
    assert not em.open_ensemble(depths, DESIGN).problems
    outputs.tas[0] = -1
    assert open_noisily(outputs, DESIGN, missing=-1).problems.runs("failed") == [10]


def test_nothing_to_emulate(tmp_path):
    write_runs(tmp_path, dict.fromkeys(IDS, lambda run: run[["land"]]))
    with pytest.raises(em.InputError, match="nothing to emulate"):
        em.open_ensemble(tmp_path, DESIGN)


def test_a_sentinel_among_the_inputs():
    runs = open_noisily(all_runs(), DESIGN.assign(b=DESIGN.b.where(DESIGN.id != 2, -999)))
    assert runs.problems.runs("no inputs") == [2]


def test_times_that_stay_numbers_must_share_their_origin(tmp_path):
    for run in IDS:
        time = ("time", np.arange(4), {"units": f"months since {1950 if run == 2 else 1900}-01-01"})
        simulate(run).assign_coords(time=time).to_netcdf(tmp_path / f"{run}.nc")
    assert open_noisily(tmp_path, DESIGN).problems.runs("different units") == [2]


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (-99.9, "failed"),
        (-9e33, "failed"),
        (10**PATTERN, "failed"),
        (0, "far off"),
        (np.where(PATTERN < 7, 280 + PATTERN, 0), "far off"),
    ],
)
def test_values_far_from_those_of_all_other_runs(values, kind):
    outputs = all_runs()[["tas"]] + 280
    outputs.tas.loc[{"member": 2}] = values
    runs = open_noisily(outputs, DESIGN)
    assert runs.problems.runs(kind) == runs.problems.runs() == [2]
    assert (2 in runs.inputs.index) == (kind == "far off")
