"""Moved."""

from emulate.ensembles.running.records import *  # noqa: F403
