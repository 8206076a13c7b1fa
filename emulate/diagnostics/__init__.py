"""Scores, verdicts, plots and the HTML report."""
