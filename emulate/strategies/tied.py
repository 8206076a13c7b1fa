"""Members of the default stack: a kernel for each part of the outputs, tied to one fitted to them all.

A part alone has too few runs for a flexible geometry. The tie lends it what the other parts show.
"""

from abc import abstractmethod
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
from scipy import linalg
from scipy.cluster import vq

from emulate.arrays import Array
from emulate.gp.settings import GP
from emulate.state import storable
from emulate.strategies.contract import Posterior, Strategy, Training
from emulate.strategies.latent import LatentPosterior, fit_latents, least_dof, pooled
from emulate.strategies.reduction import Reduction, reduce
from emulate.strategies.separable import Separable

# The first component of each band. Later ones matter less, and share a kernel with more neighbours.
BANDS = (0, 1, 2, 3, 4, 6, 9, 14)
REGIONS = 6
CLUSTERED_COMPONENTS = 20
CLUSTERED_CELLS = 600
# A region's components with less than this share of its first one's variance are not worth predicting.
LEAST_VARIANCE = 1e-12


@dataclass(eq=False, repr=False)
class Tied(Strategy):
    """Splits the outputs into parts whose errors are taken as independent."""

    gp: GP = field(default_factory=GP)

    @abstractmethod
    def split(self, reduction: Reduction, seed: int) -> list[tuple[Array, Array]]:
        """Uncorrelated latents (n, j) and loadings (j, r), whose products add up to the coefficients."""

    def fit(self, training: Training, seed: int = 0, previous: Posterior | None = None) -> Posterior:
        reduction = reduce(training, self.gp)
        if len(reduction.basis) < 2:
            return Separable(self.gp).fit(training, seed, previous)
        everything = pooled(reduction.coefficients, reduction.variances)
        (common,), _ = fit_latents(self.gp, training, [everything], seed, previous)
        parts = self.split(reduction, seed)
        groups = [pooled(latents, latents.var(axis=0)) for latents, _ in parts]
        processes, rows = fit_latents(self.gp, training, groups, seed, None, tether=common.model)
        return LatentPosterior(
            offset=reduction.offset,
            basis=np.vstack([loadings for _, loadings in parts]) @ reduction.basis,
            remainder=reduction.remainder,
            dof=least_dof(processes),
            processes=processes,
            rows=rows,
        )


@storable("bands")
@dataclass(eq=False, repr=False)
class Bands(Tied):
    """A kernel for each leading principal component, and for ever wider bands of the later ones."""

    def split(self, reduction: Reduction, seed: int) -> list[tuple[Array, Array]]:
        rank = len(reduction.basis)
        edges = [*(edge for edge in BANDS if edge < rank), rank]
        return [(reduction.coefficients[:, a:b], np.eye(rank)[a:b]) for a, b in pairwise(edges)]


@storable("regions")
@dataclass(eq=False, repr=False)
class Regions(Tied):
    """A kernel for each cluster of outputs that vary together, such as a biome or a season."""

    def split(self, reduction: Reduction, seed: int) -> list[tuple[Array, Array]]:
        cells = (reduction.basis * reduction.scale).T
        region = _cluster((cells * np.sqrt(reduction.variances))[:, :CLUSTERED_COMPONENTS], seed)
        parts = []
        for own in (cells[region == label] for label in np.unique(region[region >= 0])):
            # The region's values, in as few columns as there are cells or components.
            root = linalg.qr(own, mode="r")[0][: own.shape[1]]
            values = reduction.coefficients @ root.T
            variances, axes = (part[..., ::-1] for part in np.linalg.eigh(values.T @ values))
            axes = axes[:, variances > LEAST_VARIANCE * variances[0]]
            parts.append((values @ axes, axes.T @ root))
        return parts


def _cluster(loadings: Array, seed: int) -> Array:
    """k-means on the direction of each cell's loadings, weighted by its variance. Constant cells get −1."""
    rng = np.random.default_rng(seed)
    sizes = np.linalg.norm(loadings, axis=1)
    directions = loadings / np.maximum(sizes, 1e-300)[:, None]
    drawn = directions[rng.choice(len(sizes), CLUSTERED_CELLS, p=sizes**2 / (sizes @ sizes))]
    few = len(sizes) <= REGIONS
    centres = directions if few else vq.kmeans(drawn, REGIONS, iter=5, rng=rng)[0]
    return np.where(sizes > 0, vq.vq(directions, centres)[0], -1)
