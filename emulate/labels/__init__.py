"""Labelled data to matrices and back, and the model file."""
