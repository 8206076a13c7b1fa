"""Imposing inequalities on a posterior, through any transform or bounds that stand in the way."""

from dataclasses import replace

import numpy as np

from emulate.gp.truncated.inequalities import Inequalities, Linear
from emulate.labels.nonlinear import Transformed
from emulate.labels.transforms.link import IDENTITY, Link
from emulate.strategies.contract import Posterior
from emulate.strategies.truncation import Screened, Truncated


def condition(posterior: Posterior, inequalities: Inequalities, seed: int) -> Posterior:
    """`posterior` given the inequalities: truncated where it is Gaussian, and screened where it is not."""
    if posterior.gaussian:
        return Truncated.of(posterior, inequalities, seed)
    if isinstance(posterior, Transformed):
        posterior = replace(
            posterior, inner=condition(posterior.inner, _modelled(inequalities, posterior.link), seed)
        )
    return Screened.of(posterior, inequalities, seed)


def _modelled(inequalities: Inequalities, link: Link) -> Inequalities:
    """Those constraints that are linear or quadratic in the modelled values too.

    A link is increasing, so it keeps a bound a bound, and keeps two values that share it in order.
    """
    f, c = inequalities.f, inequalities.c
    changed = (link.kinds != IDENTITY) | np.isfinite(link.lower) | np.isfinite(link.upper)
    counts, starts, plain = np.diff(f.indptr), f.indptr[:-1], abs(f) @ changed == 0

    rows = np.flatnonzero(~plain & (counts == 1))
    cells, weights = f.indices[starts[rows]], f.data[starts[rows]]
    own, limits = link.select(cells), -c[rows] / weights
    inside = np.flatnonzero((limits > own.lower) & (limits < own.upper))
    bounds = Linear(f[rows[inside]], -weights[inside] * own.select(inside).forward(limits[inside]))

    rows = np.flatnonzero(~plain & (counts == 2) & (c == 0) & (f.sum(axis=1) == 0))
    one, other = (link.select(f.indices[starts[rows] + side]) for side in (0, 1))
    alike = (one.kinds == other.kinds) & (one.lower == other.lower) & (one.upper == other.upper)
    kept = np.append(np.flatnonzero(plain), rows[alike])

    quadratics = [q for q in inequalities.quadratics if not (abs(q.A) @ changed + abs(q.f) @ changed).any()]
    return Inequalities.of([bounds, Linear(f[kept], c[kept]), *quadratics], f.shape[1])
