import numpy as np
from scipy import signal

from emulate.systems.residuals import independence, whiteness


def test_residual_tests_have_their_stated_level_and_some_power():
    rng = np.random.default_rng(3)
    errors, inputs = rng.normal(size=(400, 300)), signal.lfilter([1], [1, -0.8], rng.normal(size=(400, 300)))
    errors[:, 100:120] = np.nan
    assert 0.02 < np.mean([whiteness(e, 10).p_value < 0.05 for e in errors]) < 0.09
    assert (
        0.02
        < np.mean([independence(e, u, 10).p_value < 0.05 for e, u in zip(errors, inputs, strict=True)])
        < 0.09
    )
    assert whiteness(inputs[0], 10).p_value < 1e-6
    assert independence(errors[0] + 0.4 * np.roll(inputs[0], 3), inputs[0], 10).p_value < 1e-3
