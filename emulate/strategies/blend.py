"""What a stack learns from out-of-fold predictions: its members' weights, and the size of its errors."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize

from emulate.arrays import Array
from emulate.state import storable

# Pulls the weights a little towards equal, since errors on a few hundred runs are a noisy guide.
RIDGE = 0.03
# A member with less weight than this is not worth its time in every prediction.
LEAST_WEIGHT = 0.04
DISAGREEMENTS = (0.0, 0.5, 1.0, 2.0, 4.0, 8.0)
POWERS = (0.5, 0.6, 0.7, 0.8, 0.9, 1.0)


@storable("blend")
@dataclass(frozen=True, eq=False)
class Blend:
    """Shapes: j members, m points, r coefficients. A member's `total` is its variance summed over those."""

    weights: Array  # (j,)
    disagreement: float = 0.0  # how much the scatter of the members' means adds to their own variances
    power: float = 1.0

    def __call__(self, means: Array, totals: Array) -> tuple[Array, Array]:
        """The (m, r) mean, and the (m,) spread, to which the error covariance is proportional."""
        mean = np.tensordot(self.weights, means, 1)
        scatter = ((means - mean) ** 2).sum(axis=2)
        return mean, (self.weights @ (totals + self.disagreement * scatter)) ** self.power

    def scaled_errors(self, means: Array, totals: Array, truth: Array) -> Array:
        """The (m, r) errors per unit of spread."""
        mean, spread = self(means, totals)
        return (truth - mean) / np.sqrt(np.maximum(spread, _floor(spread)))[:, None]


def best_weights(errors: Array) -> Array:
    """The convex weights under which errors (j, m, r) have the least sum of squares."""
    flat = errors.reshape(len(errors), -1)
    gram = flat @ flat.T
    gram += np.diag(RIDGE * gram.diagonal() + 1e-300)
    root = np.linalg.cholesky(gram / gram.diagonal().min()).T
    # Without the constraint that they add up to one, this has the same solution up to a factor.
    weights = optimize.nnls(root, np.linalg.solve(root.T, np.ones(len(root))))[0]
    weights[weights < min(LEAST_WEIGHT * weights.sum(), weights.max())] = 0
    return weights / weights.sum()


def calibrated(weights: Array, means: Array, totals: Array, truth: Array) -> Blend:
    """The blend whose spread best follows the size of each run's error, by Gaussian likelihood."""
    plain = Blend(weights)
    squares = ((truth - plain(means, totals)[0]) ** 2).sum(axis=1) + 1e-300
    candidates = []
    for disagreement in DISAGREEMENTS if len(weights) > 1 else (0.0,):
        base = replace(plain, disagreement=disagreement)(means, totals)[1]
        for power in POWERS:
            spread = np.maximum(base, _floor(base)) ** power
            loss = np.log(spread).mean() + np.log(np.mean(squares / spread))
            candidates.append((loss, disagreement, power))
    return Blend(weights, *min(candidates)[1:])


def _floor(spread: Array) -> float:
    """A run that repeats another has no spread, and must not be divided by."""
    return 1e-6 * float(np.mean(spread)) + 1e-300
