"""Which inputs matter, where and when."""

from emulate.studies.sensitivity.indices import sobol

__all__ = ["sobol"]
