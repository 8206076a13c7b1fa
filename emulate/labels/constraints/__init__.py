"""Constraints that are stated by label."""

from emulate.labels.constraints.kinds import Bounds, Monotone, Sum

__all__ = ["Bounds", "Monotone", "Sum"]
