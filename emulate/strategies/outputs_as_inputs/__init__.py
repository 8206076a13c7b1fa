"""The strategy that takes the outputs' coordinates as inputs, and its parts."""

from emulate.strategies.outputs_as_inputs.strategy import OutputsAsInputs

__all__ = ["OutputsAsInputs"]
