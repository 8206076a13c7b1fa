"""Where a derived emulator's outputs come from, so that it can be validated on the simulator's own."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from emulate.arrays import Array
from emulate.errors import InputError
from emulate.labels.derived import Derivation
from emulate.labels.intake import Intake
from emulate.labels.pairing import Paired
from emulate.labels.recipe import Recipe
from emulate.labels.scenarios import for_all_runs
from emulate.state import storable
from emulate.strategies.contract import Posterior

# Outputs are told apart when one reading is this many times as far from the training runs as the other.
CLEAR_RATIO = 3.0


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


def observed_outputs(paired: Paired, own: Intake, lineage: Lineage | None, raw: bool | None) -> Any:
    """Validation runs as a matrix of the emulator's outputs, whether they hold those or the simulator's."""

    def as_given(runs: Paired) -> Any:
        return own.outputs.flatten_dataset(runs.y, runs.container, runs.dim)

    if raw and lineage is None:
        raise InputError(
            "A loaded emulator no longer has its derived function. Give the derived outputs as y."
        )
    if raw is False or lineage is None or not lineage.derivations:
        return as_given(paired)
    if raw:
        return lineage.from_raw(paired)
    names = set(paired.y.data_vars)
    if names >= set(lineage.source.outputs.names) and names.isdisjoint(own.outputs.names):
        with suppress(InputError):
            return lineage.from_raw(paired)
    readings, faults = [], []
    for read in (as_given, lineage.from_raw):
        try:
            readings.append(np.asarray(read(paired)))
        except InputError as fault:
            faults.append(fault)
    if not readings:
        raise InputError(f"y is neither the derived outputs ({faults[0]}) nor the simulator's ({faults[1]})")
    return readings[0] if len(readings) == 1 else _likelier(readings, own.training.y)


def _likelier(readings: list[Array], trained: Array | None) -> Array:
    """A function such as a change of units gives outputs whose labels are the same as the simulator's."""
    if np.allclose(readings[0], readings[1], rtol=1e-6, atol=0, equal_nan=True):
        return readings[0]
    if trained is not None:
        centre = np.ma.masked_invalid(trained).mean(axis=0)
        distances = [np.abs(np.ma.masked_invalid(reading) - centre).mean() for reading in readings]
        if max(distances) > CLEAR_RATIO * min(distances):
            return readings[int(np.argmin(distances))]
    raise InputError(
        "y could hold the simulator's outputs or the derived ones. Say which with raw=True or raw=False."
    )
