"""Regret of constrained and plain expected improvement, and time against BoTorch (`--botorch REPEATS`).

The airplane problem was among those used to develop the method. Gramacy's and Himmelblau's were not.
`--only airplane --repeats 3 --botorch 1` takes about a minute.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np
from scipy.stats import qmc

import emulate as em

BUDGET = 50


class Problem(NamedTuple):
    """`function` maps the unit cube to the objective, which is maximised, and the constrained values."""

    function: Callable
    inputs: int
    limits: list
    best: float


def airplane(x):
    z = 10 * np.array([x[0], x[1], 1 - x[2], 1 - x[3]]) - 5
    w = 20 * x - 10
    strength = (w[0] - 1) ** 2 + np.arange(2, 5) @ (2 * w[1:] ** 2 - w[:-1]) ** 2
    return 3 - 0.005 * np.sum(z**4 - 16 * z**2 + 5 * z), 2 - strength / 100_000


def gramacy(x):
    wavy = 1.5 - x[0] - 2 * x[1] - 0.5 * np.sin(2 * np.pi * (x[0] ** 2 - 2 * x[1]))
    return -x.sum(), wavy, x @ x - 1.5


def himmelblau(x):
    """Himmelblau's nonlinear problem, also known as G04."""
    a, b, c, d, e = np.array([78, 33, 27, 27, 27]) + x * [24, 12, 18, 18, 18]
    return (
        -(5.3578547 * c**2 + 0.8356891 * a * e + 37.293239 * a - 40792.141),
        85.334407 + 0.0056858 * b * e + 0.0006262 * a * d - 0.0022053 * c * e,
        80.51249 + 0.0071317 * b * e + 0.0029955 * a * b + 0.0021813 * c**2,
        9.300961 + 0.0047026 * c * e + 0.0012547 * a * c + 0.0019085 * c * d,
    )


PROBLEMS = {
    "airplane": Problem(airplane, 4, [(None, 0)], 3.20309),
    "gramacy": Problem(gramacy, 2, [(None, 0), (None, 0)], -0.599788),
    "himmelblau": Problem(himmelblau, 5, [(0, 92), (90, 110), (20, 25)], 30665.539),
}


def ours(problem, seed, acquisition):
    """The best feasible value after each run, with the default of a process of its own for the simulator."""
    function = problem.function
    found = em.optimize(
        lambda **x: {f"y{i}": value for i, value in enumerate(function(np.array(list(x.values()))))},
        {f"x{i}": (0, 1) for i in range(problem.inputs)},
        maximize="y0",
        constraints={f"y{i}": limits for i, limits in enumerate(problem.limits, start=1)},
        budget=BUDGET,
        seed=seed,
        acquisition=acquisition,
    )
    return found.history["best"].to_numpy()


def botorch(problem, seed):
    """The same from BoTorch's default GP, with an initial design of the same size."""
    import torch
    from botorch.acquisition.analytic import LogConstrainedExpectedImprovement
    from botorch.fit import fit_gpytorch_mll
    from botorch.models import SingleTaskGP
    from botorch.optim import optimize_acqf
    from gpytorch.mlls import ExactMarginalLogLikelihood

    torch.manual_seed(seed)
    low, high = np.array(problem.limits, dtype=float).T
    x = qmc.LatinHypercube(problem.inputs, rng=seed).random(2 * (problem.inputs + 1))
    while True:
        y = np.array([problem.function(point) for point in x])
        feasible = ~((y[:, 1:] < low) | (y[:, 1:] > high)).any(axis=1)
        best = np.fmax.accumulate(np.where(feasible, y[:, 0], np.nan))
        if len(x) == BUDGET:
            return best
        model = SingleTaskGP(torch.tensor(x), torch.tensor(y))
        fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
        incumbent = best[-1] if feasible.any() else y[:, 0].min()
        worth = LogConstrainedExpectedImprovement(
            model, incumbent, 0, dict(enumerate(problem.limits, start=1))
        )
        cube = torch.tensor([[0.0], [1.0]], dtype=torch.double).expand(2, problem.inputs)
        x = np.vstack([x, optimize_acqf(worth, cube, q=1, num_restarts=10, raw_samples=512)[0].numpy()])


def report(name, label, search, repeats, axes):
    """Print and plot the regret of a search, and return its mean wall-clock seconds."""
    problem = PROBLEMS[name]
    started = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        regret = problem.best - np.array([search(problem, seed) for seed in range(repeats)])
    seconds = (time.perf_counter() - started) / repeats
    found = np.isfinite(regret)
    # Where few repeats have a feasible run, their mean would flatter the method.
    shown = np.flatnonzero(2 * found.sum(axis=0) >= repeats)
    mean = np.nanmean(regret[:, shown], axis=0)
    error = np.nanstd(regret[:, shown], axis=0) / np.sqrt(np.maximum(found[:, shown].sum(axis=0) - 1, 1))
    axes.errorbar(shown + 1, mean, error, label=label, capsize=2)
    final = f"{mean[-1]:.3g} ± {error[-1]:.2g}" if len(shown) else "none"
    print(
        f"{name:<11} {label:<12} regret {final:<22} feasible in {found[:, -1].sum()} of {repeats} repeats, "
        f"{seconds:.1f} s each",
        flush=True,
    )
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=list(PROBLEMS), choices=PROBLEMS)
    parser.add_argument("--repeats", type=int, default=10)
    parser.add_argument("--botorch", type=int, default=0, metavar="REPEATS")
    parser.add_argument("--plot", metavar="FILE", help="Save mean regret with standard errors.")
    options = parser.parse_args()
    # Imports are not to be timed.
    import_module("emulate.studies.optimization")
    if options.botorch:
        import_module("botorch")
    figure, panels = plt.subplots(1, len(options.only), figsize=(5 * len(options.only), 4), squeeze=False)
    for name, axes in zip(options.only, panels[0], strict=True):
        seconds = report(name, "constrained", partial(ours, acquisition="constrained"), options.repeats, axes)
        report(name, "plain", partial(ours, acquisition="plain"), options.repeats, axes)
        if options.botorch:
            peer = report(name, "BoTorch", botorch, options.botorch, axes)
            print(f"{name:<11} BoTorch takes {peer / seconds:.1f} times as long")
        axes.set(title=name, xlabel="Runs made", ylabel="Regret", yscale="log")
        axes.legend()
    if options.plot:
        figure.savefig(options.plot, dpi=110, bbox_inches="tight")


if __name__ == "__main__":
    main()
