"""Posterior draws as functions: random Fourier features, corrected at the runs (Matheron's rule)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from emulate.arrays import Array, blocks
from emulate.gp.noise import white_noise

if TYPE_CHECKING:
    from emulate.gp.process import Process

FREQUENCIES = 512


@dataclass(frozen=True, eq=False)
class Spectrum:
    """Waves whose sum, with standard normal weights, is a draw from a kernel.

    A posterior keeps only the far tail of the kernel's spectrum, which plain sampling would miss. So
    the tail is cut into strata that shrink geometrically, and each has one wave that carries its mass.
    """

    frequencies: Array  # (features, waves)
    amplitudes: Array  # (waves,)

    @classmethod
    def draw(cls, process: "Process", waves: int, rng: np.random.Generator) -> "Spectrum":
        """Waves that resolve the variance which `process` leaves between its runs."""
        some = process.x[rng.integers(len(process.x), size=(2, 64))]
        between = some.mean(axis=0)
        between[:, process.model.cube.categorical] = some[0][:, process.model.cube.categorical]
        left = np.median(process.mean_and_spread(between)[1]) - process.model.nugget
        edges = np.append(np.geomspace(1, max(1e-2 * left, 1e-14), waves), 0)
        masses = -np.diff(edges)
        width = process.model.features(between).shape[1]
        directions = rng.standard_normal((width, waves))
        radii = process.model.kernel.radii(edges[1:] + masses * rng.uniform(0.01, 1, waves), max(width, 1))
        return cls(directions * radii / (np.linalg.norm(directions, axis=0) + 1e-300), np.sqrt(masses))

    def __call__(self, features: Array) -> Array:
        """The (m, 2 · waves) cosines and sines."""
        phases = features @ self.frequencies
        return np.hstack([np.cos(phases) * self.amplitudes, np.sin(phases) * self.amplitudes])


@dataclass(frozen=True, eq=False)
class Paths:
    """Draws of a process less its mean. They have its variance exactly, and its correlations closely."""

    process: "Process"
    spectrum: Spectrum
    at_runs: Array  # (n, j) the waves at the runs, with the runs' own noise
    weights: Array  # (j, count, k)
    noise: Callable[[Array], Array]

    @classmethod
    def draw(cls, process: "Process", count: int, rng: np.random.Generator) -> "Paths":
        """`count` draws of each column."""
        spectrum = Spectrum.draw(process, FREQUENCIES, rng)
        waves = spectrum(process.model.features(process.x))
        runs = len(waves)
        sketch = np.eye(runs) if runs <= FREQUENCIES else rng.standard_normal((runs, FREQUENCIES))
        sketch *= np.sqrt(process.model.nugget) / np.linalg.norm(sketch, axis=1, keepdims=True)
        at_runs = np.hstack([waves, sketch])
        columns = len(process.variances)
        weights = rng.standard_normal((at_runs.shape[1], count, columns), dtype=np.float32)
        return cls(process, spectrum, at_runs, weights, white_noise(count, columns, rng))

    def __call__(self, x: Array) -> Array:
        """The (count, m, k) draws at points (m, p)."""
        width, count, columns = self.weights.shape
        model = self.process.model
        draws = np.empty((count, len(x), columns))
        for rows in blocks(len(x), max(width, count * columns), 2**22):
            loadings = -self.process.smooth(x[rows], self.at_runs)
            waves = self.spectrum(model.features(x[rows]))
            loadings[:, : waves.shape[1]] += waves
            target = self.process.mean_and_spread(x[rows])[1] - model.nugget
            loadings *= np.sqrt(np.maximum(target, 0) / ((loadings**2).sum(axis=1) + 1e-300))[:, None]
            smooth = loadings @ self.weights.reshape(width, -1)
            draws[:, rows] = smooth.reshape(-1, count, columns).transpose(1, 0, 2)
            if model.nugget:
                draws[:, rows] += np.sqrt(model.nugget) * self.noise(x[rows])
        draws *= np.sqrt(self.process.variances)
        return draws
