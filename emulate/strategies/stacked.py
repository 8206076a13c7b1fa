"""The posterior of a stack."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from emulate.arrays import Array
from emulate.gp.process import Process
from emulate.state import storable
from emulate.strategies.blend import Blend
from emulate.strategies.contract import Functions, Moments, Posterior


@storable("stacked_posterior")
@dataclass(frozen=True, eq=False, kw_only=True)
class StackedPosterior(Posterior):
    """The members' blended mean, with errors like those seen out of fold.

    The latents are the principal axes of those errors. Latent j has the variance `variances[j]` times
    the blend's spread, and all are correlated across points as the process `shape` is.
    """

    members: tuple[Posterior, ...]  # whose outputs are this posterior's latents
    blend: Blend
    variances: Array  # (k,)
    shape: Process
    chosen: Array  # each member's place among the candidates
    names: tuple[str, ...]  # of the candidates
    errors: Array  # the candidates' out-of-fold NRMSE, then the blend's
    calibration_runs: int  # how many runs there were when the folds were last fitted

    def latent(self, x: Array) -> Moments:
        mean, spread = self.blend(*stack_moments([m.expand(m.latent(x)) for m in self.members]))
        return Moments(mean, spread[:, None] * self.variances)

    def latent_mean(self, x: Array) -> Array:
        means = [member.latent_mean(x) @ member.basis + member.offset for member in self.members]
        return np.tensordot(self.blend.weights, means, 1)

    def latent_covariance(self, x: Array, weights: Array) -> Array:
        stretch = self._stretch(x)
        return (weights**2 @ self.variances) * self.shape.correlation(x) * np.outer(stretch, stretch)

    def deviations(self, count: int, rng: np.random.Generator) -> Functions:
        paths = self.shape.scaled_paths(self.variances, count, rng)
        return lambda x: paths(x) * self._stretch(x)[:, None]

    def deviations_at(self, x: Array, count: int, rng: np.random.Generator) -> Array:
        return self.shape.scaled_draws(self.variances, x, count, rng) * self._stretch(x)[:, None]

    def leave_one_out(self) -> Moments:
        mean, spread = self.blend(*stack_moments([m.expand(m.leave_one_out()) for m in self.members]))
        return Moments(mean, spread[:, None] * self.variances)

    def summary(self) -> dict[str, Any]:
        weights = zip(self.chosen, self.blend.weights, strict=True)
        return {
            "members": {self.names[index]: round(float(weight), 3) for index, weight in weights},
            "out_of_fold_nrmse": dict(zip((*self.names, "stack"), self.errors.tolist(), strict=True)),
        }

    def _stretch(self, x: Array) -> Array:
        """What turns the standard deviation of `shape` into the blend's."""
        spread = self.latent(x).variance[:, 0] / (self.variances[0] or 1)
        return np.sqrt(spread / (self.shape.mean_and_spread(x)[1] + 1e-300))


def stack_moments(moments: Sequence[Moments]) -> tuple[Array, Array]:
    """Several members' predictions as a `Blend` takes them."""
    return np.array([each.mean for each in moments]), np.array(
        [each.variance.sum(axis=1) for each in moments]
    )
