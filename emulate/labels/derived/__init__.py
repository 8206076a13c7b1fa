"""Emulators of a function of the outputs."""
