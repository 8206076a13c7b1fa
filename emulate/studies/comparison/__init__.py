"""Which strategy suits the runs."""

from emulate.studies.comparison.contest import compare, mean_over

__all__ = ["compare", "mean_over"]
