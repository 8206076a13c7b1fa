"""Pairing each row of inputs with its run of outputs."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from emulate.arrays import Array
from emulate.errors import InputError
from emulate.labels.containers import RUN, RUN_NAMES, Container, as_dataset, indexed_by_id, is_default
from emulate.labels.dimensions import find_run_dimension, run_labels
from emulate.labels.inputs import as_table
from emulate.labels.wording import listing


@dataclass(frozen=True, eq=False)
class Paired:
    """Inputs and outputs in the same order of runs."""

    x: pd.DataFrame
    y: xr.Dataset
    container: Container
    dim: str
    runs: pd.DataFrame  # the runs' labels as the index, and their other coordinates as columns
    rows: Array  # where each run stood in the user's x
    given: pd.Index  # the labels of all the user's runs, in x's order

    def positions(self, labels: pd.Index, what: str) -> Array:
        """Where these runs stand in further per-run data: by label, or else in the order of x's rows."""
        return match_runs(self.given, labels, what)[self.rows]

    def groups(self, groups: Any) -> pd.Series | None:
        """Each run's group, from a value for each run or the name of a coordinate or input."""
        if groups is None:
            return None
        if isinstance(groups, str):
            return named_groups(groups, self.runs, self.x).set_axis(self.runs.index)
        values = per_run(groups, "groups")
        return values.iloc[self.positions(values.index, "groups")].set_axis(self.runs.index)


def pair(
    x: Any, y: Any, dim: str | int | None = None, names: tuple[str, ...] = (), usual: str = ""
) -> Paired:
    """Join inputs and outputs by their runs' labels, or by position where either has none.

    A fitted emulator knows the inputs' `names`, and the `usual` name of the run dimension.
    """
    dataset, container = as_dataset(y)
    if usual in dataset.coords and usual not in dataset.dims and not dataset[usual].ndim:
        dataset = dataset.expand_dims(usual)
    if dim is None and usual in dataset.dims:
        dim = usual
    table = as_table(x, names=names, dims=[dim] if isinstance(dim, str) else dataset.dims)
    if not RUN_NAMES & {name.lower() for name in names}:
        table = indexed_by_id(table, _id_names(table, dataset))
    along = _dimension_of(x, table)
    dim = find_run_dimension(dataset, container, table.index, {along, table.index.name} - {None}, dim)
    if container.kind == "array":
        dataset, dim = dataset.rename({dim: RUN}), RUN
    runs = run_labels(dataset, dim)
    by_coordinate = table.index.name in runs.columns
    labels = pd.Index(runs[table.index.name]) if by_coordinate else runs.index
    # An array has no labels, whereas the row numbers of a pandas object follow its rows when it is shuffled.
    x_labelled = isinstance(x, pd.DataFrame | pd.Series) or not is_default(table.index)
    y_labelled = container.tabular or not is_default(labels)
    found = match_runs(table.index, labels, "y", numbered=x_labelled and y_labelled)
    if (is_default(table.index) or is_default(labels)) and (np.diff(found) < 0).any():
        _check_row_numbers(table, dataset, dim, found)
    if is_default(runs.index):
        runs = runs.set_axis(table.index[np.argsort(found)])
    given = runs.index[found]
    others = point_labels(x, table).iloc[np.argsort(found)]
    runs = runs.assign(**{name: others[name].to_numpy() for name in others if name not in runs})
    # Whichever of the two was shuffled, the runs end up in the same order, and so give the same fit.
    if table.index.is_monotonic_increasing and (np.diff(found) < 0).any():
        return Paired(
            table, dataset.isel({dim: found}), container, dim, runs.iloc[found], np.sort(found), given
        )
    rows = np.argsort(found)
    return Paired(table.iloc[rows], dataset, container, dim, runs, rows, given)


def point_labels(x: Any, table: pd.DataFrame) -> pd.DataFrame:
    """The labels of the rows of `table`, with the other coordinates that they had in `x`."""
    along = _dimension_of(x, table)
    if along is None:
        return pd.DataFrame(index=table.index)
    return run_labels(x, along).set_axis(table.index)


def match_runs(runs: pd.Index, labels: pd.Index, what: str, numbered: bool = False) -> Array:
    """The position in `labels` of each of x's `runs`. Both must hold the same runs.

    A default index labels nothing, unless it is `numbered` and the other holds the very same numbers.
    """
    if runs.equals(labels):
        return np.arange(len(runs))
    unique = runs.is_unique and labels.is_unique
    found = _find(runs, labels) if unique else np.full(len(runs), -1)
    same = len(runs) == len(labels) and (found >= 0).all()
    if is_default(runs) or is_default(labels):
        if len(runs) != len(labels):
            raise InputError(
                f"x has {len(runs)} runs but {what} has {len(labels)}. Give the same runs in both."
            )
        return found if same and numbered else np.arange(len(runs))
    if not unique:
        repeated = runs[runs.duplicated()].append(labels[labels.duplicated()]).unique()
        raise InputError(
            f"x and {what} cannot be joined by label, because {listing(repeated)} label several runs. "
            "Give each run its own label."
        )
    if not same:
        raise InputError(
            f"x ({len(runs)} runs) and {what} ({len(labels)} runs) are joined by label, but the labels "
            f"differ. Only in x: {listing(runs[found < 0])}. "
            f"Only in {what}: {listing(labels[_find(labels, runs) < 0])}. "
            "Select the same runs in both, or remove the labels of one to pair them by position."
        )
    return found


def per_run(values: Any, what: str) -> pd.Series:
    """One value for each run, as a Series whose index is the default one unless the runs had labels."""
    if np.ndim(values) != 1:
        raise InputError(f"{what} must hold one value for each run, or be the name of a coordinate.")
    if isinstance(values, xr.DataArray):
        return pd.Series(values.values, index=run_labels(values, values.dims[0]).index)
    return pd.Series(values)


def named_groups(name: str, runs: pd.DataFrame, x: pd.DataFrame) -> pd.Series:
    """The per-run coordinate or input called `name`."""
    if name in runs.index.names:
        return runs.index.get_level_values(name).to_series()
    for table in (runs, x):
        if name in table.columns:
            return table[name]
    raise InputError(
        f"groups={name!r} is neither a coordinate of the runs ({listing(runs.columns)}) nor an input. "
        "Name one of those, or give a value for each run."
    )


def group_numbers(values: pd.Series) -> Array:
    """Number the distinct values."""
    if values.isna().any():
        raise InputError("groups has missing values. Give every run a group, if only one of its own.")
    return pd.factorize(values)[0]


def _find(wanted: pd.Index, labels: pd.Index) -> Array:
    """Positions in `labels`, or -1. A table read as text may spell the same labels as a file's numbers."""
    found = labels.to_flat_index().get_indexer(wanted.to_flat_index())
    if (found >= 0).any():
        return found
    position = {_spelled(label): at for at, label in enumerate(labels)}
    return np.array([position.get(_spelled(label), -1) for label in wanted], dtype=int)


def _spelled(label: Any) -> str:
    return (label.decode(errors="replace") if isinstance(label, bytes) else str(label)).strip()


def _dimension_of(x: Any, table: pd.DataFrame) -> Any:
    """The dimension of an xarray `x` that became the rows of `table`."""
    if not isinstance(x, xr.Dataset | xr.DataArray):
        return None
    if table.index.name in x.dims:
        return table.index.name
    unlabelled = (dim for dim in x.dims if x.sizes[dim] == len(table) and dim not in x.indexes)
    return next(unlabelled, None)


def _id_names(table: pd.DataFrame, y: xr.Dataset) -> list[Any]:
    """The columns of x that hold the very labels of y's dimension of the same name."""
    shared = [(name, column, y.indexes[name]) for name, column in table.items() if name in y.indexes]
    return [name for name, column, own in shared if len(own) == len(column) and column.isin(own).all()]


def _check_row_numbers(x: pd.DataFrame, y: xr.Dataset, dim: str, found: Array) -> None:
    """Refuse to join by row number where the runs plainly belong together as they stand.

    A table rebuilt from shuffled values has new row numbers, and nothing but the data can reveal that.
    """
    inputs = x.select_dtypes("number").to_numpy(float, na_value=np.nan)
    variables = [each for each in y.data_vars.values() if dim in each.dims and each.dtype.kind in "iuf"]
    thinned = [
        each.thin({other: max(1, size // 10) for other, size in each.sizes.items() if other != dim})
        for each in variables[:20]
    ]
    outputs = np.hstack(
        [inputs[:, :0], *(each.transpose(dim, ...).values.reshape(len(x), -1) for each in thinned)]
    )
    as_they_stand, by_number = (_unexplained(inputs, values) for values in (outputs, outputs[found]))
    terms = max(inputs.shape[1], 1)
    if (
        special.betainc((len(x) - terms - 1) / 2, terms / 2, as_they_stand) < 1e-3
        and as_they_stand < by_number / 2
    ):
        raise InputError(
            "x and y number their runs in different orders, yet the outputs follow the inputs only as they "
            "stand. To pair them by position, give both the same labels, or remove those that are out of "
            "order with reset_index(drop=True) or drop_vars."
        )


def _unexplained(x: Array, y: Array) -> float:
    """The share of the outputs' variance that a straight line in the inputs leaves."""
    x, y = (np.ma.masked_invalid(values) for values in (x, y))
    x, y = (((values - values.mean(axis=0)) / values.std(axis=0)).filled(0) for values in (x, y))
    return float(np.sum((y - x @ np.linalg.lstsq(x, y)[0]) ** 2) / np.sum(y**2)) if y.any() else 1.0
