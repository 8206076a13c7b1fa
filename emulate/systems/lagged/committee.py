"""Sparse Gaussian processes with different hyperparameters, evaluated side by side.

Shapes: c members, m points, p regressors, n inducing points, k outputs, and b = p + 1 + n basis functions.
Regressors and outputs are standardised.
"""

from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from emulate.arrays import Array
from emulate.gp.fitting import fit_model
from emulate.gp.kernels import KERNELS
from emulate.gp.likelihood import inverse_cholesky
from emulate.gp.selection import informative_rows
from emulate.gp.settings import GP
from emulate.state import storable

GUESS_ROWS, CANDIDATE_ROWS = 600, 5000
JITTER = 1e-8
# Members draw their hyperparameters evenly, on a log scale, from these ranges.
LENGTHS = (0.6, 2.0)
SLOPES = (0.05, 0.6)
DECAYS = (0.6, 1.0)  # of relevance, with each step into the past
TEMPERS = (0.5, 1.0)
RELEVANCE_SCATTER = 0.7
# Left to the evidence, a short record often switches the process off. Some members must keep it on.
LEAST_AMPLITUDES = (0.02, 0.02, 0.02, 0.3, 0.3)
FIRST_AMPLITUDE = 0.5


@storable("committee")
@dataclass(frozen=True, eq=False)
class Committee:
    """Each member is basis(x) @ weights: a linear function plus a process on inducing points."""

    kernel: str
    rates: Array  # (c, p) one over the lengths
    centres: Array  # (c, n, p) the inducing points, times the rates
    whitening: Array  # (c, n, n) makes the prior on the process's weights white
    weights: Array  # (c, k, b)
    spreads: Array  # (c, k, b) the prior standard deviations of the weights
    least_amplitudes: Array  # (c,)
    tempers: Array  # (c,) how fully each discounts its errors for their autocorrelation

    @classmethod
    def draw(
        cls, kernel: str, x: Array, y: Array, ages: Array, size: int, points: int, rng: np.random.Generator
    ) -> "Committee":
        """Untrained members for one-step rows `x` and `y`, whose regressors lie `ages` steps in the past.

        Every third member takes its relative lengths from the one-step regression. That is best on clean
        records and misleading on noisy ones, so the others take theirs from a prior.
        """

        def between(ends: tuple[float, float]) -> Array:
            return np.exp(rng.uniform(np.log(ends[0]), np.log(ends[1]), (size, 1)))

        rows = rng.permutation(len(x))[:CANDIDATE_ROWS]
        guess = fit_model(GP(kernel, warp=False), x[rows[:GUESS_ROWS]], y[rows[:GUESS_ROWS]])
        moving, span = guess.cube.numeric, guess.cube.span
        rates = np.zeros((size, x.shape[1]))
        drawn = between(DECAYS) ** ages[moving] * np.exp(
            RELEVANCE_SCATTER * rng.normal(size=(size, len(moving)))
        )
        rates[:, moving] = drawn / np.linalg.norm(drawn, axis=1, keepdims=True)
        rates[::3, moving] = np.exp(guess.geometry.log_rates) / span
        rates[1:] /= between(LENGTHS)[1:]

        points = min(points, len(rows))
        centres, whitening = np.empty((size, points, x.shape[1])), np.empty((size, points, points))
        for member, own in enumerate(rates):
            model = replace(guess, geometry=replace(guess.geometry, log_rates=np.log(own[moving] * span)))
            centres[member] = x[rows[np.resize(informative_rows(model, x[rows], points), points)]] * own
            correlation = model.kernel(centres[member], centres[member])
            whitening[member] = inverse_cholesky(correlation + JITTER * np.eye(points)).T
        spreads = np.full((size, y.shape[1], x.shape[1] + 1 + points), FIRST_AMPLITUDE)
        spreads[..., : x.shape[1]], spreads[..., x.shape[1]] = between(SLOPES)[..., None], 1
        least = np.resize(LEAST_AMPLITUDES, size)
        return cls(
            kernel, rates, centres, whitening, np.zeros_like(spreads), spreads, least, between(TEMPERS)[:, 0]
        )

    def __len__(self) -> int:
        return len(self.rates)

    def __getitem__(self, members: Array | slice) -> "Committee":
        return Committee(self.kernel, *(values[members] for values in self._arrays))

    def joined(self, other: "Committee") -> "Committee":
        """These members, then the other's."""
        return Committee(self.kernel, *map(np.concatenate, zip(self._arrays, other._arrays, strict=True)))

    @property
    def _arrays(self) -> list[Array]:
        return [getattr(self, field.name) for field in fields(self)[1:]]

    @property
    def nonlinear(self) -> slice:
        """Where the process's weights lie among a member's."""
        return slice(self.rates.shape[1] + 1, None)

    def __call__(self, x: Array) -> Array:
        """The (c, m, k) values of each member at its own regressors (c, m, p)."""
        width = x.shape[2]
        correlation = KERNELS[self.kernel](x * self.rates[:, None], self.centres)
        return x @ self.weights[..., :width].mT + self.weights[:, None, :, width] + correlation @ self._pulls

    def linearised(self, x: Array, count: int) -> tuple[Array, Array]:
        """The basis (c, m, b), and the slopes (c, m, k, count) along the first `count` regressors."""
        features = x * self.rates[:, None]
        correlation, slope = KERNELS[self.kernel].with_slope(features, self.centres)
        basis = np.concatenate([x, np.ones_like(x[..., :1]), correlation @ self.whitening], axis=2)
        moments = self._pulls[..., None] * self.centres[:, :, None, :count]
        towards = (slope @ moments.reshape(*moments.shape[:2], -1)).reshape(*x.shape[:2], *moments.shape[2:])
        bent = (slope @ self._pulls)[..., None] * features[:, :, None, :count] - towards
        return basis, 2 * bent * self.rates[:, None, None, :count] + self.weights[:, None, :, :count]

    @cached_property
    def _pulls(self) -> Array:
        """The (c, n, k) weights on the correlations themselves."""
        return self.whitening @ self.weights[..., self.nonlinear].mT
