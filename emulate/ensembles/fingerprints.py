"""Moved."""

from emulate.ensembles.checks.fingerprints import *  # noqa: F403
