"""What history matching and calibration share: observations, the misfit to them, and the search for a fit."""
