"""Constraints on a run's outputs, stated by label, and the predictions that obey them.

`of` says what a constraint is about: a variable's name, a list of names, None for all outputs, or a linear
or quadratic function of the outputs, written as for `Emulator.derive`. Limits and weights are numbers, or
fields labelled like that quantity; a limit that is NaN or absent at some labels sets no limit there.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import KW_ONLY, dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from emulate.arrays import Array
from emulate.errors import InputError
from emulate.gp.truncated.inequalities import Inequalities, Linear, Quadratic
from emulate.labels.constraints.imposing import condition
from emulate.labels.constraints.quantities import Quantity
from emulate.labels.containers import Container, variable_names
from emulate.labels.messages import listing
from emulate.labels.outputs import Field, OutputLayout
from emulate.labels.query import Query
from emulate.settings import Settings
from emulate.strategies.contract import Grid

TYPICAL_RUNS = 4


@dataclass(eq=False, repr=False)
class Constraint(Settings, ABC):
    """Linear inequalities between the values of a quantity."""

    of: Any = None

    @abstractmethod
    def rows(self, layout: OutputLayout) -> tuple[sparse.csr_array, Array]:
        """Weights and limits such that `weights @ values ≥ limits`, for values with this layout."""


@dataclass(eq=False, repr=False)
class Bounds(Constraint):
    """Every value lies between `lower` and `upper`: `Bounds("lai", lower=0)`."""

    lower: Any = None
    upper: Any = None

    def rows(self, layout: OutputLayout) -> tuple[sparse.csr_array, Array]:
        return _between(sparse.eye_array(layout.size, format="csr"), layout, self.lower, self.upper)


@dataclass(eq=False, repr=False)
class Monotone(Constraint):
    """Values never fall, or never rise, as the coordinate of `dim` grows: `Monotone("biomass", "time")`.

    `dim` defaults to the only dimension, or else to time. Variables without dimensions, such as the columns
    of a table, are taken in the order given. Masked cells are stepped over.
    """

    dim: str | int | None = None
    _: KW_ONLY
    decreasing: bool = False

    def rows(self, layout: OutputLayout) -> tuple[sparse.csr_array, Array]:
        if self.dim is None and not any(field.sizes for field in layout.fields):
            earlier, later = np.arange(layout.size - 1), np.arange(1, layout.size)
        else:
            parts = zip(layout.fields, layout.grids, layout.columns.values(), strict=True)
            earlier, later = np.hstack(
                [at.start + self._neighbours(field, grid) for field, grid, at in parts]
            )
        if not len(earlier):
            raise InputError("There is only one value, and so nothing to put in order.")
        identity = sparse.eye_array(layout.size, format="csr")
        return (identity[later] - identity[earlier]) * (-1 if self.decreasing else 1), np.zeros(len(later))

    def _neighbours(self, field: Field, grid: Grid) -> Array:
        """The (2, pairs) numbers of the field's outputs that follow each other along the dimension."""
        dims = list(field.sizes)
        long = [axis for axis in grid.axes if len(axis.values) > 1]
        obvious = long if len(long) == 1 else [axis for axis in long if axis.kind == "time"]
        if self.dim is None and len(obvious) != 1:
            raise InputError(f"{field.name!r} has the dimensions ({listing(dims)}). Name one with dim=.")
        along = dims.index(obvious[0].name if self.dim is None else _dimensions(self.dim, field)[0])
        index = list(np.unravel_index(field.cells, tuple(field.sizes.values())))
        coordinate = grid.axes[along].values[index[along]]
        index[along] = np.zeros_like(field.cells)
        series = np.ravel_multi_index(index, tuple(field.sizes.values()))
        order = np.lexsort((coordinate, series))
        return np.stack([order[:-1], order[1:]])[:, np.diff(series[order]) == 0]


@dataclass(eq=False, repr=False)
class Sum(Constraint):
    """A weighted sum lies between `lower` and `upper`: `Sum("gpp", upper=150, weights=area)`.

    It runs over all the variables of `of`, and over `dim`: one dimension, a list, or by default all of them.
    With `dim=[]` the variables are added cell by cell. Masked cells count for nothing.
    """

    lower: Any = None
    upper: Any = None
    _: KW_ONLY
    dim: Any = None
    weights: Any = 1.0

    def rows(self, layout: OutputLayout) -> tuple[sparse.csr_array, Array]:
        kept, *others = (self._kept(field) for field in layout.fields)
        if any(other != kept for other in others):
            raise InputError(f"{listing(layout.names)} have different dimensions left. Add those to dim=.")
        numbered = xr.DataArray(
            np.arange(np.prod([*kept.values()], dtype=int)).reshape([*kept.values()]), dims=[*kept]
        )
        cells, total = np.unique(layout.flatten_field(numbered).astype(int), return_inverse=True)
        totals = replace(layout, fields=(Field("sum", kept, 0, cells, {}),), container=Container("DataArray"))
        weights = layout.flatten_field(self.weights)
        if not np.isfinite(weights).all():
            raise InputError(
                f"{np.count_nonzero(~np.isfinite(weights))} values have no finite weight. Give each one, "
                "with 0 to leave a value out."
            )
        adding = sparse.csr_array((weights, (total, np.arange(layout.size))), shape=(len(cells), layout.size))
        return _between(adding, totals, self.lower, self.upper)

    def _kept(self, field: Field) -> dict[str, int]:
        summed = field.sizes if self.dim is None else _dimensions(self.dim, field)
        return {dim: size for dim, size in field.sizes.items() if dim not in summed}


def constrained(query: Query, constraints: Any, seed: int) -> Query:
    """The query whose predictions and draws come from the distribution truncated by `constraints`."""
    if constraints is None:
        return query
    single = isinstance(constraints, str | dict) or not isinstance(constraints, Iterable)
    listed = [constraints] if single else list(constraints)
    if not listed or not len(query.x):
        return query

    @cache
    def typical() -> Array:
        return query.posterior.sample(query.x[:1], TYPICAL_RUNS, np.random.default_rng(0))[:, 0]

    stated: list[Linear | Quadratic] = []
    for constraint in listed:
        try:
            stated += _on_outputs(constraint, query.layout, typical)
        except InputError as error:
            raise InputError(f"Cannot apply the constraint {type(constraint).__name__}. {error}") from error
    return replace(
        query, posterior=condition(query.posterior, Inequalities.of(stated, query.layout.size), seed)
    )


def _on_outputs(
    constraint: Any, layout: OutputLayout, typical: Callable[[], Array]
) -> Iterator[Linear | Quadratic]:
    if isinstance(constraint, Constraint):
        quantity = Quantity.of(constraint.of, layout, typical)
        yield from quantity.at_least(*constraint.rows(quantity.layout))
    elif isinstance(constraint, Linear):
        yield Linear(_coefficients(constraint.f, layout), constraint.c)
    elif isinstance(constraint, Quadratic):
        yield Quadratic(_form(constraint.A, layout), _coefficients(constraint.f, layout), constraint.c)
    else:
        raise InputError("Use Bounds, Monotone, Sum, Linear or Quadratic, as in [Bounds('lai', lower=0)].")


def _coefficients(field: Any, layout: OutputLayout) -> Array:
    """A coefficient for each output, which is 0 where the field says nothing."""
    values = layout.flatten_field(0.0 if field is None else field)
    return np.where(np.isnan(values), 0.0, values)


def _form(given: Any, layout: OutputLayout) -> Any:
    """A table labelled by output on both sides, a matrix over a plain array's outputs, or else a diagonal."""
    if isinstance(given, pd.DataFrame) and layout.container.tabular:
        rows = {
            name: _coefficients(given.iloc[at], layout) for at, name in enumerate(variable_names(given.index))
        }
        return np.array([_coefficients({name: 1.0}, layout) for name in rows]).T @ np.array([*rows.values()])
    if layout.container.kind == "array" and np.shape(given) == (layout.size, layout.size):
        return given
    return sparse.diags_array(_coefficients(given, layout))


def _dimensions(dims: Any, field: Field) -> list[str]:
    """Dimensions by name. The axes of a plain array go by their number, counting the runs as 0."""
    listed = dims if pd.api.types.is_list_like(dims) else [dims]
    names = [dim if isinstance(dim, str) else f"dim_{dim}" for dim in listed]
    if unknown := [name for name in names if name not in field.sizes]:
        raise InputError(
            f"{field.name!r} has no dimension {listing(unknown)}; it has {listing(field.sizes)}."
        )
    return names


def _between(
    weights: sparse.csr_array, layout: OutputLayout, lower: Any, upper: Any
) -> tuple[sparse.csr_array, Array]:
    """The rows for lower ≤ weights @ values ≤ upper, where the limits are labelled by `layout`."""
    low, high = (layout.flatten_field(np.nan if limit is None else limit) for limit in (lower, upper))
    if (low > high).any() or np.isposinf(low).any() or np.isneginf(high).any():
        raise InputError("Its lower limit is above its upper limit. Swap or correct them.")
    limits = np.concatenate([low, -high])
    finite = np.flatnonzero(np.isfinite(limits))
    if not len(finite):
        raise InputError("It sets no limit on any value. Give lower= or upper=.")
    return sparse.vstack([weights, -weights], format="csr")[finite], limits[finite]
