"""Covariances between several outputs, and how they are fitted."""
