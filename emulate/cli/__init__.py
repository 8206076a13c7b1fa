"""The command line. Its modules import NumPy and the rest inside functions, so that `--help` is quick."""

from emulate.cli.app import main

__all__ = ["main"]
