"""How runs become a posterior, kept so that cross-validation can do the same on some of them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from emulate.arrays import Array
from emulate.labels.derived.derivation import Derivation
from emulate.labels.nonlinear import Transformed
from emulate.labels.scenarios import for_all_runs
from emulate.labels.training.gap_filling import fill_gaps
from emulate.labels.training.out_of_core import map_columns
from emulate.labels.training.pairing import Paired
from emulate.labels.training.preparation import Intake
from emulate.labels.transforms.link import Link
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
        posterior = self._fit_with_gaps(replace(training, y=modelled), inner)
        return Transformed.of(posterior, link.fitted_to(modelled))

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


@storable("lineage")
@dataclass(frozen=True, eq=False)
class Lineage:
    """The simulated runs, how they were fitted, and the functions that were then applied, in order."""

    source: Intake
    recipe: Recipe
    derivations: tuple[Derivation, ...] = ()

    def refit(self, kept: Array, held_out: Array) -> Posterior:
        """The emulator's posterior as it would be, had it only seen the runs `kept`."""
        posterior = for_all_runs(self.recipe.fit(self.source.training.subset(kept)), self.source.training)
        for derivation in self.derivations:
            posterior = derivation.posterior(posterior)
        return posterior

    def over(self, intake: Intake) -> "Lineage":
        """For an emulator that now has this intake, as after a change of times. Derived ones keep theirs."""
        return self if self.derivations else replace(self, source=intake)

    def then(self, derivation: Derivation) -> "Lineage":
        """With one more function."""
        return replace(self, derivations=(*self.derivations, derivation))

    def from_raw(self, paired: Paired) -> Any:
        """The emulator's outputs for runs that hold the simulator's."""
        y = self.source.outputs.flatten_dataset(paired.y, paired.container, paired.dim)
        for derivation in self.derivations:
            y = derivation.values(y)
        return y
