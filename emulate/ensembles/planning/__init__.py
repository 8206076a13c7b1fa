"""Spaces of inputs, and designs over them."""
