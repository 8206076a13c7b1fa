"""Outputs that are split over files, by variable or along a coordinate."""

from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from itertools import pairwise
from typing import Any

import xarray as xr

from emulate.ensembles.files.conventions import is_time
from emulate.ensembles.files.sources import with_indexes
from emulate.errors import InputError
from emulate.labels.wording import listing

# What does not lie along the joined dimension must be the same in all pieces.
_STRICT: dict[str, Any] = {"compat": "no_conflicts", "join": "exact", "combine_attrs": "override"}
_MINIMAL: dict[str, Any] = {"data_vars": "minimal", "coords": "minimal"}


def select(dataset: xr.Dataset, names: Collection[Hashable]) -> xr.Dataset:
    """Those of the variables `names` that exist, with the grid and the areas of its cells."""
    present = [name for name in dataset.data_vars if name in names]
    measures = " ".join(str(dataset[name].attrs.get("cell_measures", "")) for name in present).split()
    dataset = dataset.set_coords(set(measures) & set(dataset.data_vars) - set(present))
    return dataset.drop_vars(set(dataset.data_vars) - set(present))


def combine(pieces: Sequence[xr.Dataset]) -> xr.Dataset:
    """Join pieces lazily, in the order of their coordinates and never of their names."""
    pieces = [piece for piece in pieces if piece.data_vars] or pieces[:1]
    if len(pieces) == 1:
        return pieces[0]
    # One variable may be at a height of 2 m and another at 10 m.
    scalars = {
        (name, str(one.values)) for piece in pieces for name, one in piece.coords.items() if not one.ndim
    }
    clashing = [name for name, count in Counter(name for name, _ in scalars).items() if count > 1]
    alike: dict[frozenset[Hashable], list[xr.Dataset]] = {}
    for piece in pieces:
        lazy = with_indexes(piece.drop_vars(clashing, errors="ignore")).chunk()
        alike.setdefault(frozenset(piece.data_vars), []).append(lazy)
    try:
        return xr.merge([_concatenate(group) for group in alike.values()], **_STRICT)
    except InputError:
        raise
    except (ValueError, TypeError, KeyError) as error:
        files = listing([piece.encoding.get("source", "a table") for piece in pieces], 3, quoted=False)
        raise InputError(
            f"{files} do not fit together by variable or along a coordinate: some overlap, "
            "repeat each other or are missing. Check the pattern, id_pattern= and variables=."
        ) from error


def _concatenate(pieces: list[xr.Dataset]) -> xr.Dataset:
    first = pieces[0]
    if len(pieces) == 1:
        return first
    units = {(name, one.units) for piece in pieces for name, one in piece.items() if "units" in one.attrs}
    if mixed := [name for name, count in Counter(name for name, _ in units).items() if count > 1]:
        raise InputError(f"the units of {mixed[0]} change from one file to the next")
    dims = [
        dim
        for dim, index in first.indexes.items()
        if not all(index.equals(one.indexes[dim]) for one in pieces)
    ]
    if len(dims) != 1:
        return xr.merge([xr.combine_by_coords(pieces, **_STRICT, **_MINIMAL)])
    [dim] = dims
    pieces = sorted(pieces, key=lambda piece: piece.indexes[dim].min())
    if any(one.indexes[dim].min() == other.indexes[dim].min() for one, other in pairwise(pieces)):
        raise ValueError(f"two files start at the same {dim}")
    whole = xr.concat(pieces, dim, **_STRICT, **_MINIMAL)
    if not is_time(whole, dim):
        return whole
    # A restart writes the last steps of the file before it once more.
    whole = whole.drop_duplicates(dim, keep="last")
    if not whole.indexes[dim].is_monotonic_increasing:
        raise ValueError("the files cover one period at different steps, as daily and monthly means do")
    return whole
