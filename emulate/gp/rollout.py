"""Moved."""

from emulate.gp.dynamics.rollout import widened

__all__ = ["widened"]
