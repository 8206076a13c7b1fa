"""Finding the mode of the hyperparameters."""

from dataclasses import replace
from functools import partial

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
# A fit that leaves this share of the variance unexplained, leaving one run out, may be at a poor optimum.
POOR_FIT = 0.3
NO_FIT = 0.8
FAST_RATE = 10.0
# A further start is followed if it is already within this much log density of the best mode so far.
PROMISING = 8.0


def search(objective: Objective, seed: int) -> Model:
    """The mode, from the best of a few starts.

    If that explains little, the outputs may vary fast along a few inputs, which looks like noise from
    any start that treats the inputs alike. So starts that single out each input are screened too.
    """
    template, gp = objective.template, objective.gp
    width, rng = len(template.geometry.log_rates), np.random.default_rng(seed)
    tolerance = ROUGH_TOLERANCE if gp.directions else TOLERANCE

    def start(distance: float, nugget: float, shift: Array | float = 0.0) -> Objective:
        log_rates = np.full(width, np.log(distance * np.sqrt(6 / max(width, 1)))) + shift
        model = replace(template, geometry=replace(template.geometry, log_rates=log_rates), nugget=nugget)
        return replace(objective, template=model)

    plain = sorted((start(*values) for values in STARTS), key=height)
    scattered = [start(*STARTS[i % len(STARTS)], rng.normal(size=width)) for i in range(gp.restarts)]
    found = map_tasks(partial(descend, tolerance=tolerance), [plain.pop(0), *scattered])
    model, lowest = min(found, key=lambda each: each[1])
    for _ in range(width):
        if (unexplained := _unexplained(model, objective)) < POOR_FIT:
            break
        base = model if unexplained < NO_FIT else start(0.1, 0.3).template
        starts = [replace(objective, template=_singled_out(base, axis)) for axis in range(width)] + plain
        heights = [height(each) for each in starts]
        if min(heights) > lowest + PROMISING:
            break
        other, value = descend(starts[np.argmin(heights)], tolerance)
        if value > lowest - ROUGH_TOLERANCE:
            break
        model, lowest = other, value
    return descend(with_directions(replace(objective, template=model)))[0] if gp.directions else model


def descend(objective: Objective, tolerance: float = TOLERANCE) -> tuple[Model, float]:
    """The mode nearest to the objective's template, and the objective's value there."""
    start = objective.vector(objective.template)
    with np.errstate(all="ignore"):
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


def height(objective: Objective) -> float:
    """The objective's value at its own template."""
    try:
        return objective(objective.vector(objective.template))[0]
    except np.linalg.LinAlgError:
        return np.inf


def _singled_out(model: Model, axis: int) -> Model:
    log_rates = model.geometry.log_rates.copy()
    log_rates[axis] = np.log(FAST_RATE)
    return replace(model, geometry=replace(model.geometry, log_rates=log_rates))


def _unexplained(model: Model, objective: Objective) -> float:
    y, weights = objective.y, objective.weights
    errors = ExactProcess(model, objective.x, y).leave_one_out()[0] - y
    return float(weights @ ((errors**2).sum(axis=0) / (y**2).sum(axis=0)) / (weights.sum() or 1))
