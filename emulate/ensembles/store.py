"""Moved."""

from emulate.ensembles.running.store import *  # noqa: F403
