"""Which inputs are best."""

from emulate.studies.optimization.optimizer import Optimizer
from emulate.studies.optimization.search import optimize

__all__ = ["Optimizer", "optimize"]
