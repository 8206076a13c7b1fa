"""Ways to emulate many outputs with Gaussian processes, on arrays."""
