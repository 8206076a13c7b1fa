"""The forcing and initial state of a dynamic emulator, from variables of the runs or from a file."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from emulate.cli.options import RunFiles, split_names

if TYPE_CHECKING:
    import xarray as xr

    from emulate.ensembles.ensemble import Ensemble

Forcing = Annotated[
    str | None,
    Option(metavar="NAMES|FILE", help="What drove the runs in time: some of their variables, or a file."),
]


def forcing_file(forcing: str | None) -> Path | None:
    """The file that `--forcing` names, if it names one."""
    return Path(forcing) if forcing and Path(forcing).expanduser().exists() else None


def open_forced(files: RunFiles, forcing: str | None, groups: str | None = None) -> "tuple[Ensemble, Any]":
    """The runs, and their forcing as `fit` and `validate` take it."""
    if (path := forcing_file(forcing)) is not None:
        return files.open(groups), read_labelled(path, files.decimal)
    names = split_names([forcing or ""])
    if names is None:
        return files.open(groups), None
    runs = replace(files, variables=files.variables and [*files.variables, *names]).open(groups)
    # Forcing that all runs share has been made a coordinate.
    shared = set(names) & set(runs.outputs.coords) - set(runs.outputs.dims)
    return replace(runs, outputs=runs.outputs.reset_coords(shared)), names


def read_labelled(path: Path | None, decimal: str | None) -> "xr.Dataset | None":
    """A netCDF file, or a table whose first columns are the times, the runs or both."""
    from emulate.ensembles.files.reading import open_output, with_indexes
    from emulate.labels.ranges import without_invalid

    if path is None:
        return None
    with open_output(path.expanduser(), decimal=decimal) as dataset:
        return with_indexes(without_invalid(dataset.load()))
