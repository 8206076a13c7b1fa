"""Moved."""

from emulate.ensembles.planning.designs import *  # noqa: F403
