"""Every kind of emulator with every feature: it works, or is refused for a reason that is listed here."""

from contextlib import nullcontext
from copy import copy

import numpy as np
import pytest
import xarray as xr

import emulate as em

TIME = xr.DataArray(np.arange(5.0), {"time": 2000 + np.arange(5)})
SUN = 0.3 * np.sin(TIME).rename("sun")
PLAIN = em.GP(warp=False)
KINDS = {
    "stack": {"strategy": em.Stack(["separable", em.LMC(2), em.OutputsAsInputs()], folds=3)},
    "independent": {"strategy": em.Independent(PLAIN)},
    "pca": {"strategy": "pca"},
    "separable": {"strategy": "separable"},
    "lmc": {"strategy": "lmc"},
    "general_lmc": {"strategy": em.LMC(3, orthogonal=False, gp=PLAIN)},
    "convolution": {"strategy": em.Convolution(gp=PLAIN)},
    "outputs_as_inputs": {"strategy": "outputs_as_inputs", "transform": "sqrt"},
    "dynamic": {"strategy": em.Dynamic(transitions=60, paths=60, gp=PLAIN), "transform": "log"},
    "mcmc": {"strategy": em.Separable(em.GP(inference="mcmc", warp=False))},
    "inducing": {"strategy": em.PCA(gp=em.GP(approximation="inducing", points=16))},
    "neighbours": {"strategy": em.Separable(em.GP(approximation="neighbours"))},
    "transformed": {"strategy": "separable", "transform": "log"},
    "bounded": {"strategy": "pca", "bounds": (0, None)},
    "categorical": {"strategy": "separable", "categorical": "soil"},
}


def simulate(x):
    """A store of heat that `a` keeps, and that `b`, the soil and the sun feed."""
    a, b, soil = (xr.DataArray(x[name].to_numpy(float), {"run": x.index}) for name in ("a", "b", "soil"))
    heat = [1 + a]
    for sun in SUN.values[1:]:
        heat.append(heat[-1] * (0.6 + 0.2 * np.sin(3 * a)) + np.sin(0.3 + b) + 0.3 * soil + sun)
    return xr.concat(heat, TIME.time).T.rename("heat")


def total(y):
    return y.sum("time")


def peak(y):
    return (y**2).max("time")


class Case:
    """An emulator, new runs of its simulator, and the forcing if it takes one."""

    def __init__(self, kind):
        soil = {"soil": [0, 1] if kind == "categorical" else 0}
        x = em.design({"a": (0, 1), "b": (0, 1)} | soil, 24, seed=0)
        self.x = em.design({"a": (0.1, 0.9), "b": (0.1, 0.9)} | soil, 6, seed=1).rename(lambda run: run + 100)
        self.kind, self.y = kind, simulate(self.x)
        self.forcing = {"forcing": SUN} if kind == "dynamic" else {}
        self.emulator = em.Emulator(**KINDS[kind]).fit(x, simulate(x), **self.forcing)
        self.prediction = self.emulator.predict(self.x)

    def only(self, works, reason):
        return nullcontext() if works else pytest.raises(em.InputError, match=reason)


@pytest.fixture(scope="module", params=KINDS)
def case(request):
    with pytest.MonkeyPatch.context() as patch:
        # Full chains would take as long as all the rest, and have tests of their own.
        patch.setattr("emulate.gp.mcmc.DRAWS", 24)
        patch.setattr("emulate.gp.mcmc.MEMBERS", 8)
        patch.setattr("emulate.gp.mcmc.WORST_R_HAT", np.inf)
        yield Case(request.param)


def assert_plausible(prediction, truth):
    """Both the errors and the error bars are small, and the bars are not far too narrow."""
    errors, spread = prediction.mean - truth, truth.std("run")
    assert (np.abs(errors) < 0.3 * spread).all()
    assert (prediction.std < 0.3 * spread).all()
    assert (errors**2).mean() < 9 * prediction.variance.mean()


def test_predicts_and_samples_alike(case):
    assert_plausible(case.prediction, case.y)
    draws = case.emulator.sample(case.x, 400, seed=0)
    assert draws.dims == ("draw", "run", "time")
    np.testing.assert_allclose(
        draws.var("draw").mean() ** 0.5, case.prediction.variance.mean() ** 0.5, rtol=0.35
    )


@pytest.mark.parametrize("function", [total, peak])
def test_derives(case, function):
    derived = case.emulator.derive(function, draws=64)
    assert_plausible(derived.predict(case.x), function(case.y))
    assert derived.validate(case.x, case.y).scores.nrmse.item() < 0.15
    with case.only(case.kind != "dynamic", "no closed-form leave-one-out"):
        assert derived.validate(method="leave_one_out").scores.nrmse.item() < 0.2


def test_a_bound_at_the_mean_halves_the_distribution(case):
    free = case.emulator.sample(case.x[:1], 1000, seed=1)[:, 0, [3]]
    mean, std = free.mean("draw"), free.std("draw")
    draws = case.emulator.sample(case.x[:1], 200, seed=0, constraints=[em.Bounds(lower=mean)])
    excess = (draws[:, 0, [3]] - mean) / std
    assert excess.min() >= 0
    assert excess.mean().item() == pytest.approx(np.sqrt(2 / np.pi), abs=0.2)


def test_validates_in_three_ways(case):
    assert case.emulator.validate(case.x, case.y, **case.forcing).scores.nrmse.item() < 0.1
    assert case.emulator.validate(folds=2).scores.nrmse.item() < 0.5
    with case.only(case.kind != "dynamic", "no closed-form leave-one-out"):
        assert case.emulator.validate(method="leave_one_out").scores.nrmse.item() < 0.2


def test_learns_from_added_runs_after_loading(case, tmp_path):
    case.emulator.save(tmp_path / "model.nc")
    loaded = em.load(tmp_path / "model.nc")
    xr.testing.assert_allclose(loaded.sample(case.x, 2, seed=0), case.emulator.sample(case.x, 2, seed=0))
    grown = copy(loaded).add_runs(case.x, case.y, **case.forcing)
    assert len(grown.training_.x) == 30
    assert_plausible(grown.predict(case.x), case.y)


def test_predicts_lazily(case):
    lazy = case.emulator.predict(case.x, chunks=4).to_dataset(0.9)
    assert lazy.heat.chunks
    xr.testing.assert_allclose(lazy.compute(), case.prediction.to_dataset(0.9), atol=1e-4)


def test_predicts_at_other_times_or_under_other_forcing(case):
    with case.only(case.kind == "outputs_as_inputs", "at= needs"):
        between = case.emulator.predict(case.x, at={"time": [2001.5]}).mean[:, 0]
        np.testing.assert_allclose(between, case.y[:, 1:3].mean("time"), rtol=0.1)
    with case.only(case.kind == "dynamic", "need an emulator of the simulator's step"):
        assert_plausible(case.emulator.predict(case.x, forcing=SUN[:3]), case.y[:, :3])


@pytest.mark.filterwarnings("ignore:The chains have not converged")
def test_serves_the_studies(case):
    # The first value depends on `a` alone.
    first = em.sobol(case.emulator, n=64, draws=2).total.isel(time=0)
    np.testing.assert_allclose(first.sel(parameter=["a", "b"]), [1, 0], atol=0.1)
    match = em.history_match(case.emulator, case.y[0], 0.01)
    assert match.plausible(case.x).values.tolist() == [True] + [False] * 5
    samples = em.calibrate(case.emulator, case.y[0], 0.01, walkers=12, steps=10).samples
    assert samples.a.mean() == pytest.approx(case.x.a.iloc[0], abs=0.05)
