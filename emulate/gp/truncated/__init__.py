"""Gaussians restricted by linear and quadratic inequalities."""

from emulate.gp.truncated.gaussian import TruncatedGaussian
from emulate.gp.truncated.inequalities import Linear, Quadratic

__all__ = ["Linear", "Quadratic", "TruncatedGaussian"]
