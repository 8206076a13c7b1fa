"""Running a simulator over a design, and keeping its results."""
