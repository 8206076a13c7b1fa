import numpy as np
import pytest

import emulate as em
from tests.ensembles.runs import (
    DESIGN,
    IDS,
    PATTERN,
    TIME,
    all_runs,
    open_noisily,
    write_runs,
)


@pytest.mark.parametrize("together", [False, True])
def test_preprocess_sees_one_run_at_a_time(tmp_path, together):
    all_runs().to_netcdf(tmp_path / "all.nc") if together else write_runs(tmp_path)
    runs = em.open_ensemble(tmp_path, DESIGN, preprocess=lambda run: run.tas.mean().rename("mean"))
    np.testing.assert_allclose(runs.outputs["mean"], 6.5 * DESIGN.a)
    with pytest.raises(em.InputError, match="preprocess raised KeyError"):
        em.open_ensemble(tmp_path, DESIGN, preprocess=lambda run: run["rain"])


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
