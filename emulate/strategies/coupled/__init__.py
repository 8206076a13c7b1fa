"""The parts of `LMC` and `Convolution`, which fit the outputs together."""
