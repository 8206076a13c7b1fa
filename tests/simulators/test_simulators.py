import numpy as np
import pytest
import xarray as xr

import emulate as em
from emulate.simulators import climate, energy_balance, vegetation


@pytest.mark.parametrize("simulator", [climate, vegetation])
def test_one_run_equals_its_row_of_an_ensemble(simulator):
    x, y = simulator.ensemble(5, seed=3)
    xr.testing.assert_allclose(simulator(**x.iloc[2]), y.isel(run=2, drop=True))
    assert list(x.columns) == list(simulator.space)


@pytest.mark.parametrize("simulator", [climate, vegetation])
def test_every_input_changes_the_output(simulator):
    middle = simulator().to_dataarray()
    for name, (low, _) in simulator.space.items():
        assert abs(simulator(**{name: low}).to_dataarray() - middle).max() > 1e-3, name


def test_a_mistyped_input_is_refused():
    with pytest.raises(em.InputError, match="no input 'c02'"):
        climate(c02=400)


def test_nbp_is_the_change_in_carbon():
    x, y = vegetation.ensemble(20)
    states = vegetation.trajectories(x, vegetation.weather(seed=4, months=200, warming=2))
    carbon = states.leaf + states.wood + states.soil
    np.testing.assert_allclose(carbon.diff("time"), states.nbp[:, 1:], atol=1e-9)
    assert states[list(vegetation.states)].to_dataarray().min() > 0
    assert y.nbp.shape == (20, 120)


def test_each_run_may_have_its_own_weather():
    x, _ = vegetation.ensemble(2)
    weathers = [vegetation.weather(seed, months=12) for seed in (1, 2)]
    both = vegetation.trajectories(x, xr.concat(weathers, "run"))
    xr.testing.assert_allclose(both.sel(run=[1]), vegetation.trajectories(x[1:], weathers[1]))


def test_the_laplacian_has_spherical_harmonics_as_eigenvectors():
    latitude = np.radians(energy_balance.LAT)
    zonal, sectoral = energy_balance._laplacian(np.array([0, 2])[:, None, None])
    np.testing.assert_allclose(zonal @ np.sin(latitude), -2 * np.sin(latitude), atol=0.02)
    np.testing.assert_allclose(sectoral @ np.cos(latitude) ** 2, -6 * np.cos(latitude) ** 2, atol=0.1)


def test_doubling_co2_warms_at_least_by_forcing_over_feedback():
    warming = climate(co2=560, feedback=2).temperature - climate(co2=280, feedback=2).temperature
    assert 5.35 * np.log(2) / 2 < warming.weighted(np.cos(np.radians(warming.lat))).mean() < 4
