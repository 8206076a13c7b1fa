"""Which inputs are best."""

from emulate.studies.optimization.optimizer import Optimizer, optimize

__all__ = ["Optimizer", "optimize"]
