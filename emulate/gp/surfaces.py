"""Draws of a process in the form that iteration needs: each is evaluated at points of its own.

Shapes: c draws, m points, p inputs, k columns.
"""

from dataclasses import dataclass, replace

import numpy as np

from emulate.arrays import Array, blocks
from emulate.gp.model import Model, jitter
from emulate.gp.paths import Spectrum
from emulate.gp.process import Process

WAVES = 256
# A block of kernel values and its temporaries stay in the processor's own cache.
BLOCK_VALUES = 2**15


@dataclass(frozen=True, eq=False)
class Surfaces:
    """Functions trend(x) @ coefficients + kernel(x, centres) @ weights + waves(x) @ wave_weights."""

    model: Model
    centres: Array  # (n, f) features
    coefficients: Array  # (c, q, k)
    weights: Array  # (c, n, k)
    spectrum: Spectrum | None = None
    wave_weights: Array | None = None  # (c, 2 · waves, k)

    @classmethod
    def mean_of(cls, process: Process) -> "Surfaces":
        """The predictive mean, as a single surface."""
        s = process.solution
        return cls(process.model, s.features, s.coefficients[None], s.weights[None])

    @classmethod
    def deviations_of(cls, process: Process, count: int, rng: np.random.Generator) -> "Surfaces":
        """Draws of the process less its mean and without its nugget, by Matheron's rule."""
        spectrum = Spectrum.draw(process, WAVES, rng)
        columns = len(process.variances)
        normals = rng.standard_normal((2 * WAVES, count * columns), dtype=np.float32).astype(float)
        s = process.solution
        noise = np.sqrt(process.model.nugget + jitter(len(s.features)))
        values = spectrum(s.features) @ normals + noise * rng.standard_normal(
            (len(s.features), count * columns)
        )
        coefficients, residuals = s.whitened.regress(-values)
        centres, weights = s.features, s.whitened.inverse_root.T @ residuals

        def by_draw(values: Array) -> Array:
            scaled = values.reshape(len(values), count, columns) * np.sqrt(process.variances)
            return np.ascontiguousarray(scaled.transpose(1, 0, 2))

        waves = by_draw(normals * np.tile(spectrum.amplitudes, 2)[:, None]).astype(np.float32)
        return cls(process.model, centres, by_draw(coefficients), by_draw(weights), spectrum, waves)

    @classmethod
    def draws_of(cls, process: Process, count: int, rng: np.random.Generator, mirrored: bool) -> "Surfaces":
        """Draws of the process without its nugget. If `mirrored`, the second half reflects the first."""
        mean = cls.mean_of(process)
        drawn = cls.deviations_of(process, count // 2 if mirrored else count, rng)
        extend = mirror if mirrored else np.asarray
        return replace(
            drawn,
            coefficients=mean.coefficients + extend(drawn.coefficients),
            weights=mean.weights + extend(drawn.weights),
            wave_weights=extend(drawn.wave_weights),
        )

    def subset(self, draws: slice) -> "Surfaces":
        """Some of the draws."""
        waves = None if self.wave_weights is None else self.wave_weights[draws]
        return replace(
            self, coefficients=self.coefficients[draws], weights=self.weights[draws], wave_weights=waves
        )

    def __call__(self, x: Array) -> Array:
        """The (c, m, k) values of draw i at the points `x[i]`, for x (c, m, p)."""
        count, points, width = x.shape
        flat = x.reshape(count * points, width)
        features = self.model.features(flat).reshape(count, points, -1)
        values = self.model.trend(flat).reshape(count, points, -1) @ self.coefficients
        for rows in blocks(points, len(self.centres), BLOCK_VALUES):
            for draws in blocks(count, (rows.stop - rows.start) * len(self.centres), BLOCK_VALUES):
                block = features[draws, rows]
                shape = (*block.shape[:2], -1)
                block = block.reshape(shape[0] * shape[1], -1)
                values[draws, rows] += (
                    self.model.kernel(block, self.centres).reshape(shape) @ self.weights[draws]
                )
                if self.wave_weights is not None:
                    values[draws, rows] += self._waves(block).reshape(shape) @ self.wave_weights[draws]
        return values

    def at(self, x: Array) -> Array:
        """The (m, k, c) values of every draw at the same points (m, p)."""
        features = self.model.features(x)
        values = self.model.trend(x) @ self.coefficients.T
        values += self.model.kernel(features, self.centres) @ self.weights.T
        if self.wave_weights is not None:
            values += self._waves(features) @ self.wave_weights.T
        return values.transpose(1, 0, 2)

    def _waves(self, features: Array) -> Array:
        """In single precision: that is ten times as fast, and errs by less than the jitter does."""
        phases = (features @ self.spectrum.frequencies).astype(np.float32)  # type: ignore[union-attr]
        return np.hstack([np.cos(phases), np.sin(phases)])


def mirror(draws: Array) -> Array:
    """Draws followed by their negatives. An average over such pairs has no first-order sampling error."""
    return np.concatenate([draws, -draws])
