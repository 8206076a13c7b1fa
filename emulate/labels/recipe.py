"""How runs become a posterior: transform, fill gaps, fit the strategy, and transform back."""

from dataclasses import dataclass, replace

import numpy as np

from emulate.labels.gaps import fill_gaps
from emulate.labels.links import Link
from emulate.labels.nonlinear import Transformed
from emulate.labels.storage import map_columns
from emulate.parallel import single_threaded
from emulate.state import storable
from emulate.strategies.contract import Posterior, Strategy, Training


@storable("recipe")
@dataclass(frozen=True, eq=False)
class Recipe:
    """Everything that a fit depends on besides the runs. Each fold of a cross-validation follows it anew."""

    strategy: Strategy
    seed: int
    link: Link | None = None

    def fit(self, training: Training, previous: Posterior | None = None) -> Posterior:
        """A posterior in the outputs' own units. `previous` is this recipe's fit to the first runs."""
        if (link := self.link) is None:
            return self._fit_with_gaps(training, previous)
        modelled = map_columns(lambda y, columns: link.select(columns).forward(y), training.y)
        inner = previous.inner if isinstance(previous, Transformed) else None
        return Transformed.of(self._fit_with_gaps(replace(training, y=modelled), inner), link)

    def _fit_with_gaps(self, training: Training, previous: Posterior | None) -> Posterior:
        doubt = None
        if not self.strategy.accepts_missing:
            with single_threaded():
                training, doubt = fill_gaps(training, self.seed)
        posterior = self.strategy.fit(training, self.seed, previous)
        if doubt is None:
            return posterior
        # One row makes the errors of the fills move together, so that they cannot average out of a total.
        return replace(posterior, remainder=np.vstack([posterior.remainder, np.sqrt(doubt)]))
