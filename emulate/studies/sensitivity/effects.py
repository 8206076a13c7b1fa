"""Main effects: the outputs along one input, averaged over all the others."""

import numpy as np

from emulate.arrays import Array
from emulate.parallel import single_threaded
from emulate.strategies.contract import Moments
from emulate.studies.domain import Domain
from emulate.studies.sensitivity.variances import Decomposition, central

AVERAGED_POINTS, DRAWN_POINTS = 256, 32


def main_effect(domain: Domain, analysis: Decomposition, name: str, points: int) -> tuple[Array, Moments]:
    """The input's values at even quantiles, and there the moments of the d outputs and of the v means.

    The variances are the emulator's own: those of the curve, and not of the outputs around it.
    """
    column = domain.space.names.index(name)
    steps = domain.space.levels[column] or points
    unit = np.tile((np.arange(steps)[:, None] + 0.5) / steps, len(domain.space))
    values, distinct = np.unique(domain.points(unit)[:, column], return_index=True)
    response, others = analysis.response, analysis.a[:AVERAGED_POINTS].copy()
    best = central(response.posterior, analysis.seed)
    functions = response.posterior.functions(max(analysis.draws, 2), np.random.default_rng(analysis.seed))
    curves = []
    with single_threaded():
        for value in values:
            others[:, column] = value
            estimates = best(others)
            errors = (functions(others[:DRAWN_POINTS]) - estimates[:DRAWN_POINTS]).mean(axis=1)
            both = analysis.with_pooled(
                response.outputs(estimates.mean(axis=0) + np.vstack([0 * errors[0], errors]))
            )
            curves.append((both[0], np.mean((both[1:] - both[0]) ** 2, axis=0)))
    return domain.table(unit[distinct])[name].to_numpy(), Moments(*np.swapaxes(curves, 0, 1))
