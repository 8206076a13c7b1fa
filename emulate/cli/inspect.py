"""`emulate inspect`."""

import warnings
from typing import TYPE_CHECKING, Any

import emulate as em
from emulate.cli.commands import name_options
from emulate.cli.options import Json, RunFiles
from emulate.cli.printing import print_result

if TYPE_CHECKING:
    import xarray as xr


def inspect(files: RunFiles, as_json: Json = False) -> None:
    """Describe a model, a table, a file, or runs and their problems.

    \b
    emulate inspect model.nc
    emulate inspect design.csv
    emulate inspect runs/ --design design.csv
    """
    from emulate.ensembles.files.finding import is_table

    paths = files.paths
    alone = len(paths) == 1 and files.outputs and not (files.variables or files.inputs)
    describe = (_table if is_table(paths[0]) else _file) if alone else _runs
    print_result(*describe(files), as_json)


def _file(files: RunFiles) -> tuple[str, dict[str, Any]]:
    """A model, runs that hold their own inputs, or else what the file has to offer."""
    from emulate.ensembles.files.reading import is_model_file, open_file

    [path] = files.paths
    if is_model_file(path):
        model = em.load(path)
        return str(model), model.summary() if hasattr(model, "summary") else {"model": model}
    try:
        return _runs(files)
    except em.InputError as error:
        if not path.is_file():
            raise
        with open_file(path, files.netcdf_group) as dataset:
            lacking = name_options(str(error), vars(files))
            return f"{dataset.drop_attrs(deep=False)}\n\n{lacking}", {"outputs": _variables(dataset)}


def _variables(dataset: "xr.Dataset") -> dict[Any, Any]:
    return {
        name: {"sizes": dict(one.sizes), "units": one.attrs.get("units")} for name, one in dataset.items()
    }


def _table(files: RunFiles) -> tuple[str, dict[str, Any]]:
    from emulate.ensembles.tables.reading import describe_columns

    table = em.read_table(files.paths[0], id_column=files.id_column, decimal=files.decimal, sheet=files.sheet)
    ids = "no ids" if table.index.name is None else f"ids from the column {table.index.name!r}"
    columns = describe_columns(table)
    text = f"Table of {len(table)} rows, with {ids}\n{columns.to_string(na_rep='-')}"
    return text, {"rows": len(table), "id_column": table.index.name, "columns": columns}


def _runs(files: RunFiles) -> tuple[str, dict[str, Any]]:
    from emulate.ensembles.tables.reading import describe_columns

    # Every problem is printed below, so their summary would only repeat them.
    with warnings.catch_warnings(action="ignore", category=em.DataWarning):
        runs = files.open()
    data = {
        "runs": runs.inputs.index,
        "inputs": describe_columns(runs.inputs),
        "outputs": _variables(runs.outputs),
        "problems": [one._asdict() for one in runs.problems],
    }
    return runs.describe(complete=True), data
