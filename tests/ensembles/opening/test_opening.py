import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import emulate as em
from emulate.ensembles.checks import stacking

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


def test_a_file_a_run(tmp_path, monkeypatch):
    monkeypatch.setattr(stacking, "KEEP_BYTES", 0)
    write_runs(tmp_path)
    DESIGN.to_csv(tmp_path / "design.csv", index=False)
    for outputs in (tmp_path, f"{tmp_path}/*", sorted(tmp_path.glob("*.nc"))):
        runs = em.open_ensemble(outputs, design=tmp_path / "design.csv")
        assert_paired(runs)
    assert not runs.problems
    assert list(runs.inputs) == ["a", "b"]
    assert list(runs.outputs.data_vars) == ["tas", "season"]
    assert runs.outputs.tas.chunks
    assert runs.outputs.season.dtype == float
    assert runs.outputs.time.dt.calendar == "360_day"
    for name in ("land", "lat_bnds", "crs"):
        assert runs.outputs.coords[name].variable.identical(simulate(0)[name].variable)
    # A cluster's workers get the lazy arrays this way.
    assert_paired(pickle.loads(pickle.dumps(runs)))


def test_large_variables_are_read_in_slabs(tmp_path, monkeypatch):
    for name, value in {"KEEP_BYTES": 0, "WHOLE_RUNS_BYTES": 0, "SLAB_BYTES": 100, "CHUNK_BYTES": 40}.items():
        monkeypatch.setattr(stacking, name, value)
    write_runs(tmp_path, {2: lambda run: run.transpose("lat", ...)})
    runs = em.open_ensemble(tmp_path, DESIGN)
    assert runs.outputs.tas.data.chunksize == (2, 1, 2)
    assert_paired(runs)
    np.testing.assert_allclose(runs.outputs.tas.sel(run=2).isel(lat=1), simulate(2).tas[:, 1])


def test_runs_split_by_time_and_variable(tmp_path):
    for run in IDS:
        (folder := tmp_path / f"LHC{run:04d}").mkdir()
        whole = simulate(run)[["tas"]]
        # The parts sort in the wrong order, and share a step.
        for part, steps in {9: slice(0, 3), 10: slice(2, 4)}.items():
            whole.isel(time=steps).assign_coords(height=2).to_netcdf(folder / f"tas_{part}.nc")
        whole.rename(tas="u10").assign_coords(height=10).to_netcdf(folder / "u10.nc")
    (tmp_path / "LHC0003/tas_10.nc").unlink()
    runs = open_noisily(tmp_path, DESIGN)
    assert runs.problems.runs() == [3]
    assert_paired(runs, IDS[:-1])
    assert_paired(runs, IDS[:-1], "u10")
    assert_paired(em.open_ensemble(tmp_path, DESIGN, variables="u10"), name="u10")


@pytest.mark.parametrize("layout", ["file", "zarr", "by variable", "in batches", "unlabelled", "memory"])
def test_runs_along_a_dimension(tmp_path, layout):
    outputs, design = all_runs().transpose("lat", ...), DESIGN
    if layout == "zarr":
        outputs.to_zarr(tmp_path / "all.zarr", zarr_format=2)
    elif layout == "by variable":
        outputs.drop_vars("tas").to_netcdf(tmp_path / "co2.nc")
        outputs[["tas"]].to_netcdf(tmp_path / "t10.nc")
    elif layout == "in batches":
        outputs.isel(member=[0, 1, 2]).to_netcdf(tmp_path / "batch1.nc")
        outputs.isel(member=[3, 4, 5]).to_netcdf(tmp_path / "batch2.nc")
    elif layout == "unlabelled":
        outputs.sortby("member").drop_vars("member").rename_dims(member="record").to_netcdf(
            tmp_path / "all.nc"
        )
        design = DESIGN.sort_values("id")
    else:
        outputs.sortby("member").to_netcdf(tmp_path / "all.nc")
    runs = em.open_ensemble(outputs if layout == "memory" else tmp_path, design)
    assert_paired(runs, design.id.tolist())
    assert runs.outputs.tas.chunks
    assert runs.outputs.coords["land"].dims == ("lat",)


def test_runs_with_a_run_dimension_of_their_own(tmp_path):
    write_runs(tmp_path, dict.fromkeys(IDS, lambda run: run.assign(tas=run.tas.expand_dims(run=2))))
    runs = em.open_ensemble(tmp_path, DESIGN)
    assert runs.outputs.tas.dims == ("member", "run", "time", "lat")
    assert runs.dim == "member"


@pytest.mark.parametrize("together", [False, True])
def test_preprocess_sees_one_run_at_a_time(tmp_path, together):
    all_runs().to_netcdf(tmp_path / "all.nc") if together else write_runs(tmp_path)
    runs = em.open_ensemble(tmp_path, DESIGN, preprocess=lambda run: run.tas.mean().rename("mean"))
    np.testing.assert_allclose(runs.outputs["mean"], 6.5 * DESIGN.a)
    with pytest.raises(em.InputError, match="preprocess raised KeyError"):
        em.open_ensemble(tmp_path, DESIGN, preprocess=lambda run: run["rain"])


def test_a_misspelt_variable(tmp_path):
    write_runs(tmp_path)
    with pytest.raises(em.InputError, match=r"lack 'tos'.*\['tas', 'season', 'land'\]"):
        em.open_ensemble(tmp_path, DESIGN, variables=["tos"])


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


def test_missing_extra_and_damaged_files(tmp_path):
    write_runs(tmp_path)
    (tmp_path / "g50_id_2_0.nc").rename(tmp_path / "g50_id_77_0.nc")
    (tmp_path / "g50_id_1_0.nc").write_bytes(b"")
    simulate(3).to_netcdf(classic := tmp_path / "g50_id_3_0.nc", format="NETCDF3_CLASSIC")
    classic.write_bytes(classic.read_bytes()[:-8])
    runs = open_noisily(tmp_path, DESIGN)
    found = {problem.run: problem.kind for problem in runs.problems}
    assert found == {77: "no inputs", 2: "no outputs", 1: "unreadable", 3: "unreadable"}
    assert "g50_id_77_0.nc" in str(runs.problems)
    assert_paired(runs, [10, 0, 11])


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


def test_times_that_cannot_be_decoded_stay_numbers(tmp_path):
    time = ("time", [0, 1, 2, 3], {"units": "days since 0000-01-01", "calendar": "none"})
    write_runs(tmp_path, dict.fromkeys(IDS, lambda run: run.assign_coords(time=time)))
    assert em.open_ensemble(tmp_path, DESIGN).outputs.time.attrs["calendar"] == "none"


def test_the_design_is_checked():
    design = DESIGN.assign(note=list("uvwxyz"), b=[np.nan, 1, 2, 3, 4, 5.5])
    runs = open_noisily(all_runs(), design)
    assert list(runs.inputs) == ["a", "b"]
    assert runs.problems.runs("no inputs") == [10]
    with pytest.raises(em.InputError, match="more than one row for the id 2"):
        em.open_ensemble(all_runs(), [DESIGN, DESIGN[1:2]])
    with pytest.raises(em.InputError, match="'sown' holds dates"):
        em.open_ensemble(all_runs(), DESIGN.assign(sown=["2020-03-01", "2020-04-01"] * 3))


def test_inputs_saved_with_the_outputs(tmp_path):
    write_runs(tmp_path, {run: lambda one, run=run: one.assign(a=run / 7 + 0.5) for run in IDS})
    assert_paired(em.open_ensemble(tmp_path, inputs="a", variables="tas"), sorted(IDS))
    assert "a" not in em.open_ensemble(tmp_path, DESIGN).outputs
    swapped = DESIGN.assign(id=[2, 10, *IDS[2:]])
    assert open_noisily(tmp_path, swapped).problems.runs("other inputs") == [2, 10]

    x = xr.DataArray(DESIGN[["a", "b"]].to_numpy(), {"member": IDS, "parameter": ["a", "b"]})
    assert_paired(em.open_ensemble(all_runs().assign(x=x), variables="tas"))


@pytest.mark.parametrize("layout", ["wide", "long", "a column a run", "a file a run"])
def test_series_in_tables(tmp_path, layout):
    series = pd.DataFrame(np.outer(DESIGN.a, [3, 1, 2]), pd.Index(IDS, name="run"), [1990, 1991, 1992])
    long = series.rename_axis(columns="year").stack().rename("npp")
    if layout == "a file a run":
        for run in IDS:
            long[run].to_csv(tmp_path / f"out{run}.csv")
    elif layout == "a column a run":
        series.T.add_prefix("run_").rename_axis("year").to_csv(tmp_path / "npp.csv")
    else:
        (series if layout == "wide" else long).sort_index().to_csv(tmp_path / "npp.csv")
    npp = em.open_ensemble(tmp_path, DESIGN).outputs.npp
    assert npp.year.values.tolist() == [1990, 1991, 1992]
    np.testing.assert_allclose(npp.transpose("run", "year"), series)


def test_bare_numbers_in_a_file_a_run(tmp_path):
    for run in IDS:
        np.savetxt(tmp_path / f"tas_{run}.dat", np.sqrt(simulate(run).tas.values[:, ::-1]))
    tas = em.open_ensemble(tmp_path, DESIGN).outputs.tas
    np.testing.assert_allclose(tas**2, DESIGN.a.to_numpy()[:, None, None] * PATTERN[:, ::-1])


def test_a_column_that_counts_the_rows_is_no_input_unless_named():
    outputs = all_runs().assign_coords(member=range(6))
    design = DESIGN.drop(columns="id").assign(pert=[5, 0, 1, 2, 3, 4])
    runs = open_noisily(outputs, design)
    assert runs.inputs.index.tolist() == [5, 0, 1, 2, 3, 4]
    assert "'pert' counts the rows" in str(runs.problems)
    assert list(em.open_ensemble(outputs, design, inputs=["a", "pert"]).inputs) == ["a", "pert"]


def test_one_table_of_inputs_and_outputs(tmp_path):
    DESIGN.assign(crop=DESIGN.a**2).to_csv(path := tmp_path / "all.csv", index=False)
    for runs in (em.open_ensemble(path, variables="crop"), em.open_ensemble(path, path, variables="crop")):
        assert list(runs.inputs) == ["a", "b"]
        assert list(runs.outputs.data_vars) == ["crop"]
        np.testing.assert_allclose(runs.outputs.crop, runs.inputs.a**2)


@pytest.mark.parametrize("together", [False, True])
@pytest.mark.parametrize("label", ["{}", "r1i1p{}f1"])
def test_ids_under_any_name_are_known_by_the_labels_of_the_runs(tmp_path, together, label):
    labels = [label.format(run) for run in IDS]
    if together:
        all_runs().assign_coords(member=labels).sortby("season").to_netcdf(tmp_path / "all.nc")
    else:
        for run, name in zip(IDS, labels, strict=True):
            simulate(run).to_netcdf(tmp_path / f"tas_Amon_{name}_gn_185001-189912.nc")
    DESIGN[["a", "b"]].assign(Lauf=labels).to_csv(tmp_path / "design.csv")
    runs = open_noisily(tmp_path, tmp_path / "design.csv")
    assert list(runs.inputs) == ["a", "b"]
    assert_paired(runs, IDS if label == "{}" else labels)


@pytest.mark.parametrize("ids", [[*IDS[:-1], 4], [100 * run for run in IDS]])
def test_a_column_of_only_most_ids_or_of_scattered_numbers_is_not_guessed_at(ids):
    outputs = all_runs().assign_coords(member=IDS if 4 in ids else ids)
    design = DESIGN[["a", "b"]].assign(co2=ids)
    with pytest.raises(em.InputError, match="give id_column='co2'"):
        em.open_ensemble(outputs, design)


def test_runs_may_be_named_after_an_input_in_any_letter_case():
    design = DESIGN.rename(columns={"id": "co2", "a": "A"})
    runs = em.open_ensemble(all_runs(), design, id_column="co2", inputs=["a", "co2"])
    assert runs.inputs.co2.tolist() == IDS
    assert_paired(runs)


def test_a_sentinel_among_the_inputs():
    runs = open_noisily(all_runs(), DESIGN.assign(b=DESIGN.b.where(DESIGN.id != 2, -999)))
    assert runs.problems.runs("no inputs") == [2]


def test_units_may_not_change_within_a_run(tmp_path):
    write_runs(tmp_path, {2: lambda run: run.isel(time=slice(2))})
    rest = simulate(2).isel(time=slice(2, None))
    rest.assign(tas=rest.tas.assign_attrs(units="degC")).to_netcdf(tmp_path / "g50_id_2_1.nc")
    assert "the units of tas change" in open_noisily(tmp_path, DESIGN).problems[0].detail


def test_times_that_stay_numbers_must_share_their_origin(tmp_path):
    for run in IDS:
        time = ("time", np.arange(4), {"units": f"months since {1950 if run == 2 else 1900}-01-01"})
        simulate(run).assign_coords(time=time).to_netcdf(tmp_path / f"{run}.nc")
    assert open_noisily(tmp_path, DESIGN).problems.runs("different units") == [2]


def test_ids_beside_the_run_dimension_are_known_by_the_name_of_the_column():
    outputs = all_runs("n").drop_vars("n").assign_coords(case=("n", IDS))
    assert_paired(
        em.open_ensemble(outputs, DESIGN.rename(columns={"id": "case"}).sort_values("case")), sorted(IDS)
    )


def test_daily_and_monthly_files_are_not_interleaved(tmp_path):
    write_runs(tmp_path)
    simulate(2).assign_coords(time=TIME.shift(14, "D")).to_netcdf(tmp_path / "g50_id_2_1.nc")
    [problem] = open_noisily(tmp_path, DESIGN).problems
    assert (problem.run, problem.kind) == (2, "unreadable")
    assert "g50_id_2_1.nc do not fit" in problem.detail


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


@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        (lambda run: run.isel(time=slice(2)), "short"),
        (lambda run: run.assign(tas=run.tas.where(run.time < TIME[2])), "short"),
        (lambda run: run.assign(tas=run.tas * 0 - 999), "failed"),
    ],
)
def test_preprocess_does_not_hide_a_fault(tmp_path, fault, kind):
    write_runs(tmp_path, {2: fault})
    runs = open_noisily(tmp_path, DESIGN, preprocess=lambda run: run.tas.sum())
    assert [(problem.run, problem.kind) for problem in runs.problems] == [(2, kind)]
    np.testing.assert_allclose(runs.outputs.tas, PATTERN.sum() * runs.inputs.a)


@pytest.mark.parametrize("preprocess", [lambda run: run.tas[:2].mean(), lambda run: run.season])
def test_a_fault_that_preprocess_does_not_read_costs_no_run(tmp_path, preprocess):
    write_runs(tmp_path, {2: lambda run: run.isel(time=slice(2))})
    assert len(em.open_ensemble(tmp_path, DESIGN, preprocess=preprocess)) == len(IDS)


def test_preprocess_gets_undeclared_fill_values_as_nan():
    outputs = all_runs()
    outputs["tas"] = outputs.tas.where(outputs.land == 1, -9999)
    runs = open_noisily(outputs, DESIGN, preprocess=lambda run: run.tas.mean())
    np.testing.assert_allclose(runs.outputs.tas, PATTERN[:, ::2].mean() * DESIGN.a)


@pytest.mark.parametrize("later", [[5, 6], [2, 6]])
def test_the_stores_of_several_waves_open_as_one(tmp_path, later):
    stores = [tmp_path / "first", tmp_path / "second"]
    for store, a in zip(stores, [pd.Series([1.0, 2, 3]), pd.Series([4.0, 5], later)], strict=True):
        em.run(lambda a: {"tas": a * PATTERN}, a.to_frame("a"), store=store, workers=0)
    runs = em.open_ensemble(stores)
    assert runs.inputs.a.tolist() == runs.outputs.tas[:, 0, 0].values.tolist() == [1, 2, 3, 4, 5]
    assert runs.inputs.index[3] == (5 if later[0] == 5 else f"{stores[1]}/2")
