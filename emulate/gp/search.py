"""Finding the mode of the hyperparameters."""

from dataclasses import replace

import numpy as np

from emulate.arrays import Array
from emulate.gp.model import Model
from emulate.gp.objective import Objective
from emulate.gp.optimiser import minimise
from emulate.gp.process import ExactProcess
from emulate.parallel import map_tasks

# Typical distances between runs, in lengths, and nuggets, from which a search may start.
STARTS = ((0.5, 1e-4), (1.2, 0.1), (4.0, 1e-3))
# Gains in log density below which a search ends. Those that only lead to another search can be rough.
TOLERANCE = 0.1
ROUGH_TOLERANCE = 1.0
# A fit whose runs are this little correlated with their nearest ones has explained almost nothing.
LEAST_CORRELATION = 0.5


def search(objective: Objective, seed: int) -> Model:
    """The mode, from the best of a few starts. If that looks like noise, the others are followed too."""
    template, gp = objective.template, objective.gp
    width, rng = len(template.geometry.log_rates), np.random.default_rng(seed)
    tolerance = ROUGH_TOLERANCE if gp.directions else TOLERANCE

    def start(distance: float, nugget: float, scatter: Array | float = 0.0) -> Objective:
        log_rates = np.full(width, np.log(distance * np.sqrt(6 / max(width, 1)))) + scatter
        model = replace(template, geometry=replace(template.geometry, log_rates=log_rates), nugget=nugget)
        return replace(objective, template=model)

    def follow(starts: list[Objective]) -> list[tuple[Model, float]]:
        return map_tasks(lambda each: descend(each, tolerance), starts)

    first, *others = sorted((start(*values) for values in STARTS), key=_height)
    scattered = [start(*STARTS[i % len(STARTS)], rng.normal(size=width)) for i in range(gp.restarts)]
    found = follow([first, *scattered])
    if _looks_like_noise(found[0][0], objective.x):
        found += follow(others)
    model = min(found, key=lambda each: each[1])[0]
    return descend(with_directions(replace(objective, template=model)))[0] if gp.directions else model


def descend(objective: Objective, tolerance: float = TOLERANCE) -> tuple[Model, float]:
    """The mode nearest to the objective's template, and the objective's value there."""
    start = objective.vector(objective.template)
    with np.errstate(over="ignore", invalid="ignore"):
        vector, value = minimise(
            objective, start, objective.bounds(), steps=objective.steps(), tolerance=tolerance
        )
    return objective.model(vector), value


def with_directions(objective: Objective) -> Objective:
    """Start the directions along those in which the template's fit changes fastest."""
    model = objective.template
    width = len(model.geometry.log_rates)
    count = min(objective.gp.directions, width if width > 1 else 0)
    solution = ExactProcess(model, objective.x, objective.y).solution
    slope = model.kernel.with_slope(solution.features)[1]
    outer = np.zeros((width, width))
    for column, weight in zip(solution.weights.T, objective.weights, strict=True):
        pull = slope * column
        gradients = pull.sum(axis=1)[:, None] * solution.features - pull @ solution.features
        outer += weight * gradients.T @ gradients / (np.vdot(gradients, gradients) + 1e-300)
    geometry = replace(
        model.geometry,
        log_rates=model.geometry.log_rates - 0.3,
        directions=np.linalg.eigh(outer)[1][:, ::-1][:, :count] * np.exp(0.3),
        curves=np.zeros((width, count * objective.gp.curved)),
    )
    return replace(objective, template=replace(model, geometry=geometry))


def _height(objective: Objective) -> float:
    try:
        return objective(objective.vector(objective.template))[0]
    except np.linalg.LinAlgError:
        return np.inf


def _looks_like_noise(model: Model, x: Array) -> bool:
    correlation = model.noisy_correlation(model.features(x))
    np.fill_diagonal(correlation, 0)
    return bool(np.median(correlation.max(axis=1)) / (1 + model.nugget) < LEAST_CORRELATION)
