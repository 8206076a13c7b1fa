"""Gaussian processes on arrays."""
