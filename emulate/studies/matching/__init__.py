"""Which inputs the observations rule out."""

from emulate.studies.matching.match import history_match

__all__ = ["history_match"]
