"""Putting labelled values onto the emulator's own grid."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from emulate.arrays import Array
from emulate.errors import InputError
from emulate.labels.grids import coordinate_kind
from emulate.labels.wording import listing

# Coordinates that passed through single precision agree to this share of their size.
ROUND_OFF = 2e-7


def on_grid(values: xr.DataArray, sizes: dict[str, int], grid: xr.Dataset, partial: bool) -> xr.Variable:
    """`values` in the order of the grid's labels, along those of its dimensions that `sizes` lists.

    If `partial`, labels that `values` lacks give NaN. Labels that the grid lacks are always refused.
    """
    variable = values.variable
    for dim in sizes.keys() & set(values.dims):
        if dim not in values.indexes or dim not in grid.indexes:
            if values.sizes[dim] != sizes[dim]:
                raise InputError(
                    f"{values.name!r} has {values.sizes[dim]} values along {dim!r}, but the emulator has "
                    f"{sizes[dim]}. Give values on the emulator's grid."
                )
        elif not (given := values.indexes[dim]).equals(own := grid.indexes[dim]):
            if coordinate_kind(grid[dim]) == "longitude" and {given.dtype.kind, own.dtype.kind} <= set("iuf"):
                given = _turned(given, own)
            source = np.full(len(own), -1)
            source[_places(given, own, f"{values.name!r} along {dim!r}")] = np.arange(len(given))
            if not partial and (source < 0).any():
                raise InputError(
                    f"{values.name!r} lacks the labels {listing(own[source < 0], 4)} along {dim!r}. "
                    "Give values on the emulator's whole grid, with NaN where there are none."
                )
            variable = variable.isel({dim: source}).where(xr.Variable(dim, source >= 0))
    return variable


def _turned(longitudes: pd.Index, own: pd.Index) -> pd.Index:
    """Longitudes in the emulator's convention: 0 to 360, or -180 to 180."""
    degrees = longitudes.to_numpy(float)
    turns = np.round((degrees - (own.min() + own.max()) / 2) / 360)
    return pd.Index(degrees - 360 * turns)


def _places(given: pd.Index, own: pd.Index, what: str) -> Array:
    """The position of each given label among the emulator's own."""
    if not (given.is_unique and own.is_unique):
        raise InputError(f"{what} cannot be matched by label, because labels repeat. Make them unique.")
    places = _lookup(given, own)
    if (places < 0).any() or len(set(places)) < len(places):
        raise InputError(
            f"{what} has the labels {listing(given[places < 0], 4)}, which the emulator lacks: it has "
            f"{listing(own, 4)}. Select or interpolate the values onto the emulator's own coordinates."
        )
    return places


def _lookup(given: pd.Index, own: Any) -> Array:
    if given.dtype.kind in "iuf" and own.dtype.kind in "iuf" and "f" in (given.dtype.kind, own.dtype.kind):
        numbers = np.asarray(own, dtype=float)
        order = np.argsort(numbers)
        tolerance = ROUND_OFF * np.abs(numbers).max()
        found = pd.Index(numbers[order]).get_indexer(given.astype(float), "nearest", tolerance=tolerance)
        return np.where(found < 0, -1, order[found])
    # As text, the same date matches whichever calendar or class holds it.
    position = {str(label): at for at, label in enumerate(own)}
    return np.array([position.get(str(label), -1) for label in given], dtype=int)
