"""Moved."""

from emulate.ensembles.files.sources import *  # noqa: F403
