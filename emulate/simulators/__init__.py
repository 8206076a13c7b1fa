"""Small mechanistic simulators for the demo, examples and tests. They are toys, not science."""

from emulate.simulators.energy_balance import EnergyBalance
from emulate.simulators.vegetation_carbon import VegetationCarbon

climate = EnergyBalance()
vegetation = VegetationCarbon()

__all__ = ["climate", "vegetation"]
