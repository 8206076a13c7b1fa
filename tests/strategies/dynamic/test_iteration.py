"""Both ways of iterating, against the textbook one that conditions each path on its own earlier steps."""

from dataclasses import replace

import numpy as np
import pytest

from emulate.gp.fitting import plain_model
from emulate.gp.process import ExactProcess
from emulate.gp.settings import GP
from emulate.strategies.dynamic.iteration import Dynamics
from emulate.strategies.dynamic.transitions import Regression

PATHS, STEPS = 3000, 12
DRIVE = np.sin(np.arange(STEPS) / 3)[None, :, None]
INITIAL = np.array([[0.5, -0.3]])


@pytest.fixture(scope="module")
def dynamics():
    x = np.random.default_rng(0).uniform(-1.5, 1.5, (40, 3))
    changes = 0.3 * np.sin(x[:, 1] + x[:, 2]) - 0.2 * x[:, 0], 0.1 * x[:, 0] * x[:, 2] - 0.1 * x[:, 1]
    model = replace(plain_model(GP(), x), nugget=1e-5)
    learned = tuple(Regression(ExactProcess(model, x, change[:, None])) for change in changes)
    return Dynamics((), learned, (), x.min(axis=0), x.max(axis=0))


@pytest.fixture(scope="module")
def textbook(dynamics):
    """Dense algebra alone: a huge constant in the kernel stands for the unknown mean."""
    rng, states = np.random.default_rng(1), np.tile(INITIAL, (PATHS, 1))
    model, x = dynamics.changes[0].process.model, dynamics.changes[0].process.x

    def kernel(a, b):
        r = np.sqrt(5) * np.linalg.norm((a[..., None, :] - b[..., None, :, :]) / np.ptp(x, axis=0), axis=-1)
        return (1 + r + r**2 / 3) * np.exp(-r) + 1e4

    whiten = np.linalg.inv(np.linalg.cholesky(kernel(x, x) + model.nugget * np.eye(len(x))))
    y = np.hstack([each.process.y for each in dynamics.changes])
    sigma = np.sqrt([each.process.variances[0] for each in dynamics.changes])
    visited, cross, errors, paths = (
        np.empty((PATHS, 0, 3)),
        np.empty((PATHS, 0, 40)),
        np.empty((PATHS, 0, 2)),
        [states],
    )
    for time in range(1, STEPS):
        point = np.hstack([states, np.full((PATHS, 1), DRIVE[0, time, 0])])[:, None]
        visited, cross = np.hstack([visited, point]), np.hstack([cross, kernel(point, x) @ whiten.T])
        root = np.linalg.cholesky(kernel(visited, visited) - cross @ cross.mT + model.nugget * np.eye(time))
        # The Cholesky factor's last row conditions this step on the path's earlier ones.
        errors = np.hstack([errors, rng.standard_normal((PATHS, 1, 2))])
        states = states + cross[:, -1] @ whiten @ y + sigma * (root[:, -1:] @ errors)[:, 0]
        paths.append(states)
    return np.stack(paths, axis=1)


@pytest.mark.parametrize("way", [Dynamics.by_simulation, Dynamics.by_moments])
def test_paths_match_the_textbook_method(dynamics, textbook, way):
    rng = np.random.default_rng(2)
    paths = way(dynamics, PATHS, rng, False)(DRIVE, INITIAL, rng.standard_normal((PATHS, 1, STEPS, 2)))[:, 0]
    ours, theirs = paths[:, 1:].reshape(PATHS, -1), textbook[:, 1:].reshape(PATHS, -1)
    assert (np.abs(ours.mean(axis=0) - theirs.mean(axis=0)) < 0.1 * theirs.std(axis=0)).all()
    np.testing.assert_allclose(ours.std(axis=0), theirs.std(axis=0), rtol=0.15)
    np.testing.assert_allclose(np.corrcoef(ours.T), np.corrcoef(theirs.T), atol=0.2)


def test_fresh_noise_at_each_step_would_fail_that_test(dynamics, textbook):
    rng, states = np.random.default_rng(3), np.tile(INITIAL, (PATHS, 1))
    for time in range(1, STEPS):
        point = np.hstack([states, np.full((PATHS, 1), DRIVE[0, time, 0])])
        moments = [each.predict(point) for each in dynamics.changes]
        states = states + np.hstack([rng.normal(mean, np.sqrt(variance)) for mean, variance in moments])
    assert (states.std(axis=0) < 0.7 * textbook[:, -1].std(axis=0)).all()


@pytest.mark.parametrize("factor", [0.5, 3.0])
def test_calibration_finds_how_wrong_the_error_bars_are(dynamics, factor):
    rng = np.random.default_rng(4)
    draw = dynamics.scaled([factor, factor]).by_simulation(200, rng, False)
    runs = draw(DRIVE, INITIAL, rng.standard_normal((200, 1, STEPS, 2)))[:, 0]
    np.testing.assert_allclose(
        dynamics.calibration(np.repeat(DRIVE, 200, axis=0), runs, rng), factor, rtol=0.3
    )
