"""One kernel for all outputs, and any covariance between them (Conti and O'Hagan)."""

from dataclasses import dataclass, field, replace

import numpy as np

from emulate.gp.settings import GP
from emulate.state import storable
from emulate.strategies.contract import Posterior, Strategy, Training
from emulate.strategies.latent import Columns, LatentPosterior, fit_latents, least_dof
from emulate.strategies.reduction import reduce


@storable("separable")
@dataclass(eq=False, repr=False)
class Separable(Strategy):
    """The matrix-normal emulator, with the covariance between outputs integrated out."""

    gp: GP = field(default_factory=GP)

    def fit(self, training: Training, seed: int = 0, previous: Posterior | None = None) -> Posterior:
        reduction = reduce(training, self.gp)
        variances, basis = reduction.variances, reduction.basis
        weights = np.sqrt(variances / (variances.max(initial=0) or 1))
        groups = [Columns(reduction.coefficients, weights)] if len(basis) else []
        processes, rows = fit_latents(self.gp, training, groups, seed, previous)
        if processes:
            # Along the axes of the covariance between outputs, the latents are uncorrelated.
            axes = np.linalg.eigh(processes[0].residual_covariance)[1][:, ::-1]
            processes, basis = (replace(processes[0], y=processes[0].y @ axes),), axes.T @ basis
        return LatentPosterior(
            offset=reduction.offset,
            basis=basis,
            remainder=reduction.remainder,
            dof=least_dof(processes),
            processes=processes,
            rows=rows,
        )
