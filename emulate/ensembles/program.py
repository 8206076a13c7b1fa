"""Moved."""

from emulate.ensembles.running.program import *  # noqa: F403
