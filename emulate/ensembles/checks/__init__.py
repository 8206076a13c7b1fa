"""Stacking runs, and finding those that would spoil a fit."""
