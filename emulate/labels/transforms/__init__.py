"""Transforms and bounds of the outputs."""
