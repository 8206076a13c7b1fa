"""Output transforms and bounds: the link between outputs and the values that are modelled as Gaussian."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from scipy import special

from emulate.arrays import Array
from emulate.errors import InputError
from emulate.gp.scaling import varies
from emulate.labels.messages import listing
from emulate.labels.outputs import OutputLayout
from emulate.labels.transforms.moments import MOMENTS
from emulate.settings import check_choice
from emulate.state import storable
from emulate.strategies.contract import Moments

TRANSFORMS = ("identity", "log", "sqrt", "logit")
IDENTITY, LOG, SQRT, LOGIT = range(4)
FORWARD = (np.positive, np.log, np.sqrt, special.logit)
BACKWARD = (np.positive, np.exp, np.square, special.expit)
# The range of the values that each transform gives back.
RANGES = ((-np.inf, np.inf), (0.0, np.inf), (0.0, np.inf), (0.0, 1.0))
# Training values may pass a bound by this share of the variable's size: single precision does that.
ROUND_OFF = 1e-6


@storable("link")
@dataclass(frozen=True, eq=False)
class Link:
    """outputs = clip(backward(modelled values), lower, upper), each output with its own settings."""

    kinds: Array  # (d,) positions in TRANSFORMS
    lower: Array  # (d,)
    upper: Array  # (d,)

    @classmethod
    def learn(cls, transform: Any, bounds: Any, layout: OutputLayout, y: Any) -> "Link | None":
        """The link that the user's options ask for, checked against the (n, d) training values."""
        transforms, limits = _by_name("transform", transform, layout), _by_name("bounds", bounds, layout)
        if not transforms and not limits:
            return None
        least, most = np.asarray(np.nanmin(y, axis=0)), np.asarray(np.nanmax(y, axis=0))
        kinds, (lower, upper) = np.zeros(layout.size, dtype=np.int8), np.empty((2, layout.size))
        for name, columns in layout.columns.items():
            check_choice(f"The transform of {name!r}", chosen := transforms.get(name, "identity"), TRANSFORMS)
            kinds[columns] = kind = TRANSFORMS.index(chosen)
            lower[columns], upper[columns] = low, high = _limits(name, kind, limits.get(name, (None, None)))
            if len(least[columns]):
                _check_values(name, kind, low, high, np.stack([least[columns], most[columns]]))
        # A constant output needs no transform, and may sit on a bound, where it could have none.
        kinds[~varies(np.stack([least, most]))] = IDENTITY
        return cls(kinds, lower, upper)

    def select(self, columns: Array | slice) -> "Link":
        """The link of some of the outputs."""
        return Link(self.kinds[columns], self.lower[columns], self.upper[columns])

    def forward(self, y: Array) -> Array:
        """Outputs (..., d) as the values that are modelled."""
        values = np.clip(y, self.lower, self.upper)
        for kind, columns, start, width in self._parts():
            with np.errstate(divide="ignore"):
                values[..., columns] = FORWARD[kind]((values[..., columns] - start) / width)
        return values

    def backward(self, values: Array) -> Array:
        """Modelled values (..., d) as outputs."""
        y = np.clip(values, *self._modelled_bounds())
        for kind, columns, start, width in self._parts():
            y[..., columns] = start + width * BACKWARD[kind](y[..., columns])
        return np.clip(y, self.lower, self.upper, out=y)

    def moments(self, modelled: Moments) -> Moments:
        """The (m, d) means and variances of the outputs, when the modelled values are Gaussian."""
        low, high = self._modelled_bounds()
        mean, variance = np.empty((2, *modelled.mean.shape))
        for kind, columns, start, width in self._parts():
            centre, spread = modelled.mean[:, columns], np.sqrt(modelled.variance[:, columns])
            first, second = MOMENTS[kind](centre, spread, low[columns], high[columns])
            mean[:, columns], variance[:, columns] = start + width * first, width**2 * second
        return Moments(np.clip(mean, self.lower, self.upper, out=mean), np.maximum(variance, 0, out=variance))

    def _modelled_bounds(self) -> Array:
        return self.forward(np.stack([self.lower, self.upper]))

    def _parts(self) -> list[tuple[int, Array, Any, Any]]:
        """Each transform in use, its outputs, and the start and width of the range that the logit spans."""
        parts = []
        for kind in np.unique(self.kinds).tolist():
            columns = np.flatnonzero(self.kinds == kind)
            low, high = (self.lower[columns], self.upper[columns]) if kind == LOGIT else (0.0, 1.0)
            parts.append((kind, columns, low, high - low))
        return parts


def _by_name(option: str, value: Any, layout: OutputLayout) -> dict[str, Any]:
    given = value if isinstance(value, Mapping) else dict.fromkeys(layout.names, value)
    if unknown := [name for name in given if str(name) not in layout.names]:
        raise InputError(f"{option}= names {listing(unknown)}, but the outputs are {listing(layout.names)}.")
    return {str(name): setting for name, setting in given.items() if setting is not None}


def _limits(name: str, kind: int, bounds: Any) -> tuple[float, float]:
    pair = isinstance(bounds, tuple | list | np.ndarray) and len(bounds) == 2
    if not pair or not all(end is None or isinstance(end, Real) for end in bounds):
        raise InputError(
            f"The bounds of {name!r} must be (lower, upper), with None for no bound; got {bounds!r}."
        )
    least, most = RANGES[kind]
    low, high = (
        default if end is None else float(end) for end, default in zip(bounds, RANGES[kind], strict=True)
    )
    if kind != LOGIT:
        low, high = max(low, least), min(high, most)
    if not low < high or (kind == LOGIT and not np.isfinite(high - low)):
        raise InputError(
            f"The bounds of {name!r} are {low:g} and {high:g}. The lower must be below the upper, "
            "and a logit needs both to be finite."
        )
    return low, high


def _check_values(name: str, kind: int, low: float, high: float, extremes: Array) -> None:
    least, most = extremes.min(), extremes.max()
    slack = ROUND_OFF * np.abs(extremes).max()
    if least < low - slack or most > high + slack:
        raise InputError(
            f"{name!r} runs from {least:g} to {most:g} in training, but its bounds and transform allow only "
            f"{low:g} to {high:g}. Correct the data, or change bounds= or transform=."
        )
    moving = extremes[:, varies(extremes)]
    poles = {LOG: moving <= 0, LOGIT: (moving <= low) | (moving >= high)}
    if kind in poles and poles[kind].any():
        raise InputError(
            f"{name!r} runs from {least:g} to {most:g} in training, and the {TRANSFORMS[kind]} of the end of "
            "that range is infinite. Use transform='sqrt', or bounds= alone."
        )
