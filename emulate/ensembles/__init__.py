"""Designing, running and opening ensembles of simulator runs."""
