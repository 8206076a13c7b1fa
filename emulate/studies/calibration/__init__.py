"""How probable the inputs are, given observations."""

from emulate.studies.calibration.posterior import calibrate

__all__ = ["calibrate"]
