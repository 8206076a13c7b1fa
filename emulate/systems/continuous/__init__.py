"""Models in continuous time, for measurements at any times."""
