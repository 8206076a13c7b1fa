"""Choosing hyperparameters, and conditioning on the runs."""

from dataclasses import replace

import numpy as np

from emulate.arrays import Array
from emulate.errors import InputError
from emulate.gp.geometry import Geometry
from emulate.gp.model import Model
from emulate.gp.objective import Objective
from emulate.gp.optimiser import minimise
from emulate.gp.process import ExactProcess, Process
from emulate.gp.scaling import Cube, Trend
from emulate.gp.settings import GP
from emulate.parallel import single_threaded

# A Student-t distribution has a variance from three degrees of freedom on.
LEAST_DOF = 3
# Typical distances between runs, in lengths, and nuggets, from which a search may start.
STARTS = ((0.4, 1e-5), (1.2, 1e-3), (1.2, 0.2), (4.0, 1e-3))


def fit_process(
    gp: GP,
    x: Array,
    y: Array,
    levels: tuple[int, ...] = (),
    weights: Array | None = None,
    seed: int = 0,
    start: Model | None = None,
) -> Process:
    """Fit one kernel to the columns of `y` (n, k), each counted `weights[j]` times in the likelihood.

    `start` is an earlier fit to the same inputs, from which the search then begins.
    """
    with single_threaded():
        return ExactProcess(fit_model(gp, x, y, levels, weights, seed, start), x, y)


def fit_model(
    gp: GP,
    x: Array,
    y: Array,
    levels: tuple[int, ...] = (),
    weights: Array | None = None,
    seed: int = 0,
    start: Model | None = None,
) -> Model:
    """The hyperparameters that `fit_process` conditions on."""
    template = start or plain_model(gp, x, levels)
    objective = objective_for(gp, template, x, y, weights)
    if start is None:
        objective = replace(objective, template=_search(objective, np.random.default_rng(seed)))
    if start is None and not gp.directions:
        return objective.template
    model = _with_directions(objective.template, gp.directions, x, objective.y, objective.weights)
    return _descend(objective, model)[0]


def plain_model(gp: GP, x: Array, levels: tuple[int, ...] = ()) -> Model:
    """The model for these runs before any fitting: unit lengths, no bends and no directions."""
    gp.check()
    cube = Cube.around(x, levels)
    trend = Trend.around(gp.mean, cube, x)
    if len(x) < len(trend.kept) + LEAST_DOF:
        raise InputError(
            f"Too few runs: there are {len(x)} distinct ones, and a mean with {len(trend.kept)} terms needs "
            f"at least {len(trend.kept) + LEAST_DOF}. Add runs"
            + (", or use GP(mean='constant')." if len(trend.kept) > 1 else ".")
        )
    bends = np.zeros(len(cube.numeric) if gp.warp else 0)
    geometry = Geometry(np.zeros(cube.width), bends, np.zeros((cube.width, 0)))
    return Model(gp.kernel, cube, trend, geometry, 1e-4 if gp.nugget == "estimate" else float(gp.nugget))


def objective_for(gp: GP, template: Model, x: Array, y: Array, weights: Array | None = None) -> Objective:
    """The objective for outputs of any size."""
    terms = template.trend(x)
    residuals = y - terms @ np.linalg.lstsq(terms, y)[0]
    size = np.abs(residuals).max(axis=0)
    counts = np.ones(y.shape[1]) if weights is None else weights
    return Objective(gp, template, x, residuals / np.where(size > 0, size, 1), counts * (size > 0))


def _search(objective: Objective, rng: np.random.Generator) -> Model:
    template = objective.template
    width = len(template.geometry.log_rates)

    def start(distance: float, nugget: float, scatter: Array | float = 0.0) -> Model:
        log_rates = np.full(width, np.log(distance * np.sqrt(6 / max(width, 1)))) + scatter
        return replace(template, geometry=replace(template.geometry, log_rates=log_rates), nugget=nugget)

    def height(model: Model) -> float:
        try:
            return objective(objective.vector(model))[0]
        except np.linalg.LinAlgError:
            return np.inf

    starts = [min((start(*values) for values in STARTS), key=height)]
    starts += [start(*STARTS[i % len(STARTS)], rng.normal(size=width)) for i in range(objective.gp.restarts)]
    return min((_descend(objective, model) for model in starts), key=lambda found: found[1])[0]


def _descend(objective: Objective, model: Model) -> tuple[Model, float]:
    objective = replace(objective, template=replace(model, kernel_name=objective.gp.kernel))
    vector, value = minimise(objective, objective.vector(model), objective.bounds())
    return objective.model(vector), value


def _with_directions(model: Model, count: int, x: Array, y: Array, weights: Array) -> Model:
    """Start further directions along those in which the fit changes fastest."""
    geometry = model.geometry
    width = len(geometry.log_rates)
    missing = min(count, width - 1) - geometry.directions.shape[1]
    if missing <= 0:
        return model
    solution = ExactProcess(model, x, y).solution
    slope = model.kernel.with_slope(solution.features)[1]
    axial = solution.features[:, :width]
    outer = np.zeros((width, width))
    for column, weight in zip(solution.weights.T, weights, strict=True):
        pull = slope * column
        gradients = pull.sum(axis=1)[:, None] * axial - pull @ axial
        outer += weight * gradients.T @ gradients / (np.vdot(gradients, gradients) + 1e-300)
    leading = np.linalg.eigh(outer)[1][:, ::-1][:, geometry.directions.shape[1] :][:, :missing]
    directions = np.hstack([geometry.directions, leading * np.exp(geometry.log_rates)[:, None]])
    return replace(model, geometry=Geometry(geometry.log_rates - 0.3, geometry.bends, directions))
