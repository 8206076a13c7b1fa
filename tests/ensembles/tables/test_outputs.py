import calendar
import gzip

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import emulate as em
from emulate.ensembles.files.reading import read_run
from tests.ensembles.runs import (
    DESIGN,
    IDS,
    PATTERN,
    open_noisily,
    simulate,
)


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


def places(run, lon, lat):
    table = pd.merge(
        pd.DataFrame({"Lon": lon, "Lat": lat}), pd.Series([1990, 1991], name="Year"), how="cross"
    )
    return table.assign(Total=(run + 1) * (table.Lon + table.Lat / 100 + table.Year))


def test_maps_in_several_compressed_tables_a_run(tmp_path):
    for run in IDS:
        (folder := tmp_path / f"run{run}").mkdir()
        table = places(run, [1.5, 0.5, 0.5], [50.5, 50.5, 51.5])
        table.to_csv(folder / "cmass.out.gz", sep=" ", index=False)
        table.assign(Total=-table.Total).to_csv(folder / "lai.out.gz", sep=" ", index=False)
    outputs = em.open_ensemble(tmp_path, DESIGN).outputs
    expected = (outputs.run + 1) * (outputs.Lon + outputs.Lat / 100 + outputs.Year)
    expected = expected.where((outputs.Lon == 0.5) | (outputs.Lat == 50.5))
    xr.testing.assert_allclose(outputs.cmass_Total, expected)
    xr.testing.assert_allclose(outputs.lai_Total, -expected)


def test_the_tables_of_a_few_finished_runs_are_not_taken_for_batches(tmp_path):
    for run in (2, 10):
        places(run, [0.5, 1.5], [50.5, 50.5]).to_csv(tmp_path / f"out_{run}.csv", index=False)
    total = open_noisily(tmp_path, DESIGN).outputs.Total
    assert total.run.values.tolist() == [10, 2]
    xr.testing.assert_allclose(total, (total.run + 1) * (total.Lon + 0.505 + total.Year))


def test_scattered_places_are_listed_as_sites(tmp_path):
    for run in IDS:
        places(run, np.arange(12) + 0.5, np.cos(np.arange(12))).to_csv(tmp_path / f"{run}.csv", index=False)
    total = em.open_ensemble(tmp_path, DESIGN).outputs.Total
    assert total.sizes == {"run": 6, "site": 12, "Year": 2}
    xr.testing.assert_allclose(total, (total.run + 1) * (total.Lon + total.Lat / 100 + total.Year))


def test_a_column_a_month_is_one_variable(tmp_path):
    for run in IDS:
        table = places(run, [0.5, 1.5], [50.5, 50.5])
        months = {name: table.Total * number for number, name in enumerate(calendar.month_abbr) if name}
        table.drop(columns="Total").assign(**months).to_csv(tmp_path / f"mlai_{run}.out", index=False)
    lai = em.open_ensemble(tmp_path, DESIGN).outputs.mlai
    xr.testing.assert_allclose(lai, (lai.run + 1) * (lai.Lon + 0.505 + lai.Year) * lai.month)


def test_a_profile_keeps_its_depths_and_a_depth_after_the_time_is_an_output(tmp_path):
    (tmp_path / "profile.csv").write_text("depth,salt\n0.5,30\n2,31.5\n10,35\n")
    assert read_run(tmp_path / "profile.csv").salt.to_series().to_dict() == {0.5: 30, 2: 31.5, 10: 35}
    (tmp_path / "flood.csv").write_text("day,depth,flow\n1,0.5,3\n2,0.7,4\n3,0.9,6\n")
    assert read_run(tmp_path / "flood.csv").depth.to_series().to_dict() == {1: 0.5, 2: 0.7, 3: 0.9}


def test_a_compressed_table_that_is_cut_off(tmp_path):
    (path := tmp_path / "out.csv.gz").write_bytes(gzip.compress(b"a,b\n1,2\n3,4\n")[:-10])
    with pytest.raises(em.InputError, match="cut off or damaged"):
        em.read_table(path)


@pytest.mark.parametrize(
    "form", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", "%d/%m/%Y %H:%M"]
)
def test_dates_as_spreadsheets_write_them_in_any_column(tmp_path, form):
    dates = pd.to_datetime(["2000-03-01", "2000-03-19", "2000-04-06"])
    pd.DataFrame({"lai": [2.5, 1.5, 3.5], "date": dates.strftime(form)}).to_csv(
        tmp_path / "a.csv", index=False
    )
    assert read_run(tmp_path / "a.csv").lai.to_series().to_dict() == dict(
        zip(dates, [2.5, 1.5, 3.5], strict=True)
    )


def test_dates_that_leave_day_and_month_open_stay_text(tmp_path):
    (tmp_path / "a.csv").write_text("date,lai\n01/03/2000,2.5\n01/04/2000,1.5\n")
    assert read_run(tmp_path / "a.csv").date.values.tolist() == ["01/03/2000", "01/04/2000"]


def test_places_may_follow_the_values(tmp_path):
    places(0, [0.5, 1.5], [50.5, 50.5]).iloc[:, ::-1].to_csv(tmp_path / "a.csv", index=False)
    total = read_run(tmp_path / "a.csv").Total
    assert total.sel(Lon=1.5, Year=1991).item() == pytest.approx(1.5 + 0.505 + 1991)


def test_remarks_beside_a_series_do_not_break_it_up(tmp_path):
    series = pd.DataFrame(np.outer(DESIGN.a, [3, 1, 2]), pd.Index(IDS, name="run"), [1990, 1991, 1992])
    series.assign(Remarks="checked").to_csv(tmp_path / "npp.csv")
    np.testing.assert_allclose(em.open_ensemble(tmp_path, DESIGN).outputs.npp, series)
