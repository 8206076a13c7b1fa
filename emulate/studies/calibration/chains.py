"""Markov chains in the unit cube, on emcee's vectorised ensemble sampler."""

from typing import NamedTuple

import emcee
import numpy as np
from arviz_stats.base import array_stats
from scipy import linalg

from emulate.arrays import Array
from emulate.progress import progress
from emulate.studies.observed.population import Function, propose

FIRST_STEPS = 100
GROWTH = 1.5
WARM_UP_SHARE = 0.25
MOST_KEPT_STEPS = 400
MOST_R_HAT, LEAST_EFFECTIVE = 1.05, 400
TAIL_DOF = 6


class Chains(NamedTuple):
    """The kept steps of every walker, and each input's diagnostics."""

    unit: Array  # (walkers, steps, p)
    log_likelihood: Array  # (walkers, steps)
    r_hat: Array  # (p,)
    effective: Array  # (p,)
    steps: int  # warm-up included

    @property
    def converged(self) -> bool:
        return bool(self.r_hat.max() <= MOST_R_HAT and self.effective.min() >= LEAST_EFFECTIVE)


def run_chains(log_likelihood: Function, start: Array, most_steps: int, rng: np.random.Generator) -> Chains:
    """Run the walkers (w, p) under a uniform prior until they agree, or for `most_steps`."""

    def log_posterior(unit: Array) -> Array:
        values, inside = np.full(len(unit), -np.inf), ((unit >= 0) & (unit <= 1)).all(axis=1)
        if inside.any():
            values[inside] = log_likelihood(unit[inside])
        return values

    moves = [(_Difference(rng), 0.6), (_Independent(rng), 0.4)]
    sampler = emcee.EnsembleSampler(*start.shape, log_posterior, moves=moves, vectorize=True)
    state = emcee.State(start, random_state=np.random.RandomState(rng.integers(2**32)).get_state())
    with progress("Calibrating", most_steps) as advance:
        while True:
            goal = min(max(FIRST_STEPS, int(GROWTH * sampler.iteration)), most_steps)
            steps = sampler.sample(state, iterations=goal - sampler.iteration, skip_initial_state_check=True)
            for _ in steps:
                advance()
            state = sampler.get_last_sample()
            chains = _kept(sampler)
            if chains.converged or goal == most_steps:
                return chains


def _kept(sampler: emcee.EnsembleSampler) -> Chains:
    steps = sampler.iteration
    kept = {"discard": int(WARM_UP_SHARE * steps), "thin": 1 + steps // MOST_KEPT_STEPS}
    unit = sampler.get_chain(**kept).swapaxes(0, 1)
    by_input = np.moveaxis(unit, 2, 0)
    with np.errstate(all="ignore"):
        r_hat = np.nan_to_num(array_stats.rhat(by_input), nan=np.inf)
        return Chains(unit, sampler.get_log_prob(**kept).T, r_hat, array_stats.ess(by_input), steps)


class _Move(emcee.moves.RedBlueMove):
    def __init__(self, rng: np.random.Generator) -> None:
        super().__init__()
        self.rng = rng


class _Difference(_Move):
    """Differential evolution, which explores a posterior of any shape."""

    def get_proposal(self, own: Array, others: list[Array], _: object) -> tuple[Array, Array]:
        return propose(own, np.vstack(others), self.rng), np.zeros(len(own))


class _Independent(_Move):
    """Draws from a Student-t fitted to the other walkers, which cross a compact posterior in one step."""

    def get_proposal(self, own: Array, others: list[Array], _: object) -> tuple[Array, Array]:
        points = np.vstack(others)
        centre, width = points.mean(axis=0), own.shape[1]
        covariance = np.atleast_2d(np.cov(points, rowvar=False))
        root = np.linalg.cholesky(covariance + np.diag(1e-9 * covariance.diagonal() + 1e-30))
        new = self.rng.standard_normal(own.shape) / np.sqrt(
            self.rng.chisquare(TAIL_DOF, (len(own), 1)) / TAIL_DOF
        )
        old = linalg.solve_triangular(root, (own - centre).T, lower=True).T
        before, after = (np.log1p((z**2).sum(axis=1) / TAIL_DOF) for z in (old, new))
        return centre + new @ root.T, (TAIL_DOF + width) / 2 * (after - before)
