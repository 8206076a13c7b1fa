"""Drawing any labelled field in the way that suits its dimensions."""

from math import ceil
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize

from emulate.diagnostics.drawing import draw_bars, draw_series, label, plain, positions, with_units

# More cells than this along an axis, or points in all, would share pixels.
MOST_CELLS = 600
MOST_POINTS = 40_000
BACKGROUND = "#eceef1"


def draw_field(
    ax: Axes,
    field: xr.DataArray,
    *,
    title: Any = None,
    limits: tuple[float, float] | Normalize | None = None,
    cmap: str = "viridis",
) -> None:
    """A map or an image, a line, or bars. Dimensions beyond a map's are averaged, and the title says so.

    `limits` and `cmap` set the colours of a map or an image.
    """
    field = field.squeeze(drop=True).astype(float)
    shown = picture_dims(field)
    others = [dim for dim in field.dims if dim not in shown]
    if others:
        field = field.mean(others, keep_attrs=True)
    lines = [with_units(field) if title is None else title]
    if others:
        lines.append(f"mean over {', '.join(map(str, others))}")
    ax.set_title("\n".join(map(plain, lines)), fontsize=10)
    if is_picture(field):
        norm = limits if isinstance(limits, Normalize) else Normalize(*limits or (None, None))
        draw = _draw_points if field.ndim == 1 else _draw_cells
        colours = draw(ax, field.transpose(*shown), norm=norm, cmap=cmap)
        ax.set_facecolor(BACKGROUND)
        ax.figure.colorbar(colours, cax=ax.inset_axes((1.03, 0, 0.035, 1))).ax.tick_params(labelsize=8)
    elif field.ndim == 0:
        draw_bars(ax, field.expand_dims(value=[""]))
    elif is_ordered(field[field.dims[0]]):
        draw_series(ax, field)
    else:
        draw_bars(ax, field)


def is_picture(field: xr.DataArray) -> bool:
    """Whether `draw_field` shows this field in colours."""
    return field.squeeze().ndim > 1 or _lat_lon(field.squeeze(drop=True)) is not None


def is_ordered(coordinate: xr.DataArray) -> bool:
    """Whether a coordinate holds numbers or dates, and not names."""
    return coordinate.dtype.kind in "iufmM" or hasattr(coordinate.values[0], "calendar")


def picture_dims(field: xr.DataArray) -> tuple[Any, ...]:
    """The dimensions that a picture keeps, the upright one first: the map's, or else the two longest."""
    if (places := _lat_lon(field)) is not None:
        return tuple(dict.fromkeys(places[0].dims + places[1].dims))[-2:]
    longest = sorted(field.dims, key=lambda dim: field.sizes[dim])[-2:]
    # Time reads from left to right, and latitude from bottom to top.
    return tuple(sorted(longest, key=lambda dim: (_is_time(field[dim]), field.dims.index(dim))))


def _is_time(coordinate: xr.DataArray) -> bool:
    return coordinate.name == "time" or (is_ordered(coordinate) and coordinate.dtype.kind not in "iuf")


def _lat_lon(field: xr.DataArray) -> tuple[xr.DataArray, xr.DataArray] | None:
    """The latitude and longitude coordinates, if the field has both."""
    lat, lon = _find(field, "latitude", "degrees_north"), _find(field, "longitude", "degrees_east")
    return None if lat is None or lon is None else (lat, lon)


def _find(field: xr.DataArray, kind: str, units: str) -> xr.DataArray | None:
    for name, values in field.coords.items():
        marks = {str(mark).lower() for mark in (name, *map(values.attrs.get, ("standard_name", "units")))}
        if values.ndim and values.dtype.kind in "iuf" and marks & {kind, kind[:3], units}:
            return values
    return None


def _draw_points(ax: Axes, field: xr.DataArray, **colours: Any) -> ScalarMappable:
    """An unstructured grid: a dot at each cell."""
    field = field[:: ceil(field.size / MOST_POINTS)]
    lat, lon = _lat_lon(field) or (field, field)
    label(ax, x="longitude", y="latitude")
    size = np.clip(30_000 / field.size, 1, 40)
    return ax.scatter(lon.values, lat.values, c=field.values, s=size, linewidths=0, **colours)


def _draw_cells(ax: Axes, field: xr.DataArray, **colours: Any) -> ScalarMappable:
    """A regular or curvilinear grid. The latter is drawn on its own axes, where it has no seam."""
    field = field.assign_coords({dim: field[dim] for dim in field.dims})
    field = field.sortby([dim for dim in field.dims if is_ordered(field[dim])] or [])
    steps = {dim: ceil(size / MOST_CELLS) for dim, size in field.sizes.items()}
    rows, columns = (field[dim][:: steps[dim]] for dim in field.dims)
    across, up = positions(ax, columns), positions(ax, rows, axis="y")
    values = field.variable.coarsen(steps, "mean", boundary="pad").values
    if _lat_lon(field) is not None:
        ax.set_aspect("equal")
    return ax.pcolormesh(across, up, values, shading="nearest", **colours)
