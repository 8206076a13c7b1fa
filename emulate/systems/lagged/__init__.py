"""Models that regress on the latest outputs and inputs."""
