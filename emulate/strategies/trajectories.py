"""Moved."""

from emulate.strategies.dynamic.trajectories import Trajectories

__all__ = ["Trajectories"]
