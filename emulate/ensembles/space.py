"""Moved."""

from emulate.ensembles.planning.space import *  # noqa: F403
