"""Pairing a simulator's files with the table of its inputs."""
