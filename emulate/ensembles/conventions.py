"""What the CF and UGRID conventions say about the role of a variable."""

import re
from collections.abc import Hashable

import xarray as xr

from emulate.arrays import Array

_TIME_NAME = re.compile(r"t|.*time.*|(year|yr|month|day|doy|date|hour|step)s?", re.IGNORECASE)
_GRID_ATTRIBUTE = re.compile(r"bounds|climatology|grid_mapping|mesh|\w+_(coordinates|connectivity)")


def is_time_name(name: Hashable) -> bool:
    """Whether a dimension or column is named like time."""
    return _TIME_NAME.fullmatch(str(name)) is not None


def is_time(dataset: xr.Dataset, name: Hashable) -> bool:
    """Whether a dimension or coordinate measures time."""
    variable = dataset.variables.get(name)
    if variable is None:
        return is_time_name(name)
    units = str(variable.encoding.get("units", variable.attrs.get("units", "")))
    marked = variable.attrs.get("axis") == "T" or " since " in units
    return is_time_name(name) or marked or variable.dtype.kind in "mM"


def is_numeric(variable: Array | xr.Variable | xr.DataArray) -> bool:
    """Whether a variable holds real numbers, and at least one."""
    return variable.dtype.kind in "fiub" and variable.size > 0


def grid_descriptions(dataset: xr.Dataset) -> set[Hashable]:
    """Bounds, grid mappings and mesh topologies: variables that say where the others lie."""
    named = set()
    for name, variable in dataset.variables.items():
        if "grid_mapping_name" in variable.attrs or "cf_role" in variable.attrs:
            named.add(name)
        for attribute, value in (variable.encoding | variable.attrs).items():
            if isinstance(value, str) and _GRID_ATTRIBUTE.fullmatch(attribute):
                named.update(value.replace(":", " ").split())
    return named & set(dataset.variables)
