import numpy as np
import pandas as pd
import pytest

import emulate as em

QUICK = {"calls": 80, "rounds": 4, "strategy": em.Dynamic(gp=em.GP("squared_exponential"), paths=20)}
SPACE = {"rate": (0.2, 0.4)}


def logistic(state, weather, rate):
    size = state["size"] * (1 + rate * (1 - state["size"] / 10) * weather.get("warmth", 1))
    return {"size": size, "cover": np.tanh(size / 5)}


def truth(warmth):
    sizes = [0.5]
    for value in warmth[1:]:
        sizes.append(logistic({"size": sizes[-1]}, {"warmth": value}, 0.3)["size"])
    return sizes


def test_calls_follow_the_trajectories_far_from_their_start():
    seen = []

    def step(state, weather, rate):
        seen.append(state["size"])
        return logistic(state, weather, rate)

    old, new = (
        pd.DataFrame({"warmth": each}) for each in np.random.default_rng(0).uniform(0.5, 1.5, (2, 30))
    )
    emulator = em.fit_step(step, SPACE, initial={"size": 0.5}, forcing=old, **QUICK)
    assert len(seen) == 80
    assert min(seen) > 0 and 9.5 < max(seen) < 12
    mean = emulator.predict({"rate": 0.3}, forcing=new).mean
    np.testing.assert_allclose(mean["size"][0], truth(new["warmth"]), atol=0.05)
    np.testing.assert_allclose(mean["cover"][0], np.tanh(np.divide(truth(new["warmth"]), 5)), atol=0.01)


def test_failed_calls_are_left_out_and_reported():
    def fragile(state, weather, rate):
        return {"size": logistic(state, weather, rate)["size"] / int(rate < 0.38 or np.nan)}

    with pytest.warns(em.DataWarning, match="calls failed.*ValueError"):
        emulator = em.fit_step(fragile, SPACE, initial={"size": 0.5}, times=30, **QUICK)
    np.testing.assert_allclose(emulator.predict({"rate": 0.3}).mean["size"][0], truth(np.ones(30)), atol=0.05)


@pytest.mark.parametrize(
    ("step", "options", "message"),
    [
        (logistic, {}, "either forcing"),
        (logistic, {"times": 9, "calls": 10}, "calls"),
        (lambda state, weather, rate: {"mass": 1.0}, {"times": 9}, "returned no 'size'"),
        (lambda state: state, {"times": 9}, "TypeError"),
    ],
)
def test_refusals(step, options, message):
    with pytest.raises(em.InputError, match=message):
        em.fit_step(step, SPACE, initial={"size": 0.5}, **options)
