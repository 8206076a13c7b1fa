"""`emulate inspect`."""

import warnings
from pathlib import Path
from typing import Any

import emulate as em
from emulate.cli.options import Json, RunFiles
from emulate.cli.printing import print_result


def inspect(files: RunFiles, as_json: Json = False) -> None:
    """Describe a model, a table, or runs and their problems.

    \b
    emulate inspect model.nc
    emulate inspect design.csv
    emulate inspect runs/ --design design.csv
    """
    from emulate.ensembles.files.finding import is_table

    paths = files.paths
    alone = len(paths) == 1 and files.outputs and not (files.variables or files.inputs)
    if alone and is_table(paths[0]):
        print_result(*_table(paths[0], files), as_json)
        return
    from emulate.ensembles.files.reading import is_model_file

    if alone and is_model_file(paths[0]):
        model = em.load(paths[0])
        print_result(str(model), model.summary() if hasattr(model, "summary") else {"model": model}, as_json)
    else:
        print_result(*_runs(files), as_json)


def _table(path: Path, files: RunFiles) -> tuple[str, dict[str, Any]]:
    from emulate.ensembles.opening.inputs import describe_columns

    table = em.read_table(path, id_column=files.id_column, decimal=files.decimal, sheet=files.sheet)
    ids = "no ids" if table.index.name is None else f"ids from the column {table.index.name!r}"
    columns = describe_columns(table)
    text = f"Table of {len(table)} rows, with {ids}\n{columns.to_string(na_rep='-')}"
    return text, {"rows": len(table), "id_column": table.index.name, "columns": columns}


def _runs(files: RunFiles) -> tuple[str, dict[str, Any]]:
    from emulate.ensembles.opening.inputs import describe_columns

    # Every problem is printed below, so their summary would only repeat them.
    with warnings.catch_warnings(action="ignore", category=em.DataWarning):
        runs = files.open()
    outputs = {
        name: {"sizes": dict(array.sizes), "units": array.attrs.get("units")}
        for name, array in runs.outputs.data_vars.items()
    }
    data = {
        "runs": runs.inputs.index,
        "inputs": describe_columns(runs.inputs),
        "outputs": outputs,
        "problems": [one._asdict() for one in runs.problems],
    }
    return runs.describe(complete=True), data
