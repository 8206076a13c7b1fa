import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import emulate as em
from emulate.cli import main
from tests.studies.known import runs, series


@pytest.fixture(scope="module")
def emulator():
    return em.Emulator("separable").fit(*runs())


@pytest.fixture(autouse=True)
def observed(emulator, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    emulator.save("model.nc")
    truth = series(pd.DataFrame({"a": [0.35], "b": [0.6]})).isel(run=0, year=[0, 2, 5])
    dataset = xr.Dataset({"heat": truth, "sd": 0.01 * truth})
    dataset.to_netcdf("observed.nc")
    dataset.to_dataframe().to_csv("observed.csv")
    dataset[["sd"]].to_netcdf("errors.nc")
    return truth


def run(line, capsys):
    assert main([*line.split(), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_sobol_writes_every_index(emulator, capsys, tmp_path):
    printed = run("sobol model.nc -n 256 --second -o indices.nc --report a.html", capsys)
    expected, written = em.sobol(emulator, n=256), xr.load_dataset("indices.nc")
    np.testing.assert_allclose(written["heat_total"], expected.total)
    np.testing.assert_allclose(written["heat_second_upper"], expected.interval("second").upper)
    assert printed["indices"]["heat"]["a"]["first"] == pytest.approx(expected.aggregated["first"].iloc[0])
    assert (tmp_path / "a.html").read_text("utf-8").count("<img") == 3


@pytest.mark.parametrize(
    "files", ["observed.nc --error 1%", "observed.csv --error heat=sd", "observed.nc --error errors.nc"]
)
def test_match_reads_errors_in_every_form(files, emulator, observed, capsys):
    expected = em.history_match(emulator, observed, 0.01 * observed, 0.02)
    assert run(f"match model.nc {files} --discrepancy 0.02", capsys)["fraction"] == expected.fraction


def test_match_writes_a_design_once_and_explains_an_empty_region(emulator, observed, capsys):
    line = "match model.nc observed.nc --error 0.05 --previous model.nc -o next.csv -n 7"
    run(line, capsys)
    design = em.read_table("next.csv")
    assert em.history_match(emulator, observed, 0.05).plausible(design).sum() == 7
    assert main(line.split()) == 1
    assert "--overwrite" in capsys.readouterr().err
    (10 * observed).to_netcdf("far.nc")
    assert main(["match", "model.nc", "far.nc", "--error", "0.05", "-o", "none.csv"]) == 1
    assert "A region would remain with a discrepancy of" in capsys.readouterr().out


def test_calibrate_writes_draws_and_predictions(observed, capsys):
    printed = run("calibrate model.nc observed.nc --error sd -o draws.nc --predictions heat.nc", capsys)
    draws = xr.load_dataset("draws.nc", group="posterior")
    assert printed["converged"]
    assert printed["inputs"]["a"]["mean"] == pytest.approx(draws["a"].mean().item())
    np.testing.assert_allclose(
        xr.load_dataset("heat.nc")["heat"].sel(year=observed.year), observed, atol=0.02
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("match model.nc observed.nc --error big", "is no size"),
        ("match model.nc observed.nc --error cold=1", "names 'cold'"),
        ("match model.nc absent.nc --error 1", "does not exist"),
        ("calibrate model.nc observed.nc --error errors.nc -o errors.nc", "would overwrite"),
        ("sobol model.nc --group a,b", "needs a name"),
    ],
)
def test_bad_arguments_are_explained(line, message, capsys):
    assert main(line.split()) == 1
    assert message in capsys.readouterr().err
