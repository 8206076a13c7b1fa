"""The default strategy."""

from dataclasses import dataclass

from emulate.state import storable
from emulate.strategies.contract import Posterior, Strategy, Training
from emulate.strategies.separable import Separable


@storable("stack")
@dataclass(eq=False, repr=False)
class Stack(Strategy):
    """Combines its members. So far it has one."""

    def fit(self, training: Training, seed: int = 0, previous: Posterior | None = None) -> Posterior:
        return Separable().fit(training, seed, previous)
