"""The one driver for gradient-based fitting."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import optimize

from emulate.arrays import Array

Objective = Callable[[Array], tuple[float, Array]]

PATIENCE = 5


def minimise(
    objective: Objective,
    start: Array,
    bounds: Sequence[tuple[float, float]] | Array | None = None,
    *,
    steps: Array | float = 1.0,
    tolerance: float = 0.05,
    iterations: int = 300,
) -> tuple[Array, float]:
    """The best point that L-BFGS-B finds, and its value, which is infinite if no point could be evaluated.

    `objective` returns a value and its gradient, and may raise `LinAlgError` at hopeless points. The
    search ends once a few iterations together gain less than `tolerance`: a small fraction of a unit
    of log likelihood changes no prediction. `steps` are natural units for the coordinates.
    """
    limits = np.array([(-np.inf, np.inf)] * len(start) if bounds is None else bounds, dtype=float).reshape(
        -1, 2
    )
    best, lowest = np.clip(start, limits[:, 0], limits[:, 1]), np.inf
    # Once it has freed a block this large, glibc keeps smaller ones for reuse. Otherwise every temporary
    # matrix is handed back to the system and faulted in again, which is a third of a fit's time.
    np.empty(30_000_000, dtype=np.uint8)
    history: list[float] = []
    unit = 0.0

    def scaled(in_steps: Array) -> tuple[float, Array]:
        nonlocal best, lowest, unit
        point = in_steps * steps
        try:
            value, gradient = objective(point)
        except np.linalg.LinAlgError:
            value, gradient = np.inf, np.zeros_like(point)
        # L-BFGS-B's first step is the gradient itself, which would otherwise leap to a corner.
        unit = unit or max(1.0, float(np.linalg.norm(gradient * steps)))
        if not (np.isfinite(value) and np.isfinite(gradient).all()):
            # A finite wall makes the line search step back; infinity would end it.
            return (lowest / unit + 10 if np.isfinite(lowest) else 0.0), np.zeros_like(point)
        if value < lowest:
            best, lowest = point, value
        return value / unit, gradient * steps / unit

    def stop_when_flat(_: Array) -> None:
        history.append(lowest)
        if len(history) > PATIENCE and history[-1 - PATIENCE] - lowest < tolerance:
            raise StopIteration

    if len(start):
        optimize.minimize(
            scaled,
            best / steps,
            jac=True,
            method="L-BFGS-B",
            bounds=optimize.Bounds(*(limits.T / steps)),
            callback=stop_when_flat,
            options={"maxiter": iterations, "maxcor": 20, "maxls": 10, "ftol": 1e-13, "gtol": 1e-9},
        )
    else:
        scaled(best)
    return best, float(lowest)
