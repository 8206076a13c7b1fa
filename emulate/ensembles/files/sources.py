"""Finding a simulator's files, and opening them without reading their values."""

import glob
import os
import warnings
from collections.abc import Collection, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import xarray as xr

from emulate.ensembles.tables.ids import is_id_name
from emulate.ensembles.tables.outputs import table_to_dataset
from emulate.ensembles.tables.reading import TABLE_SUFFIXES, read_table
from emulate.errors import InputError
from emulate.labels.metadata import describing_variables
from emulate.labels.modelfile import ATTRIBUTE

PathName: TypeAlias = str | os.PathLike[str]

NETCDF_SUFFIXES = (".nc", ".nc3", ".nc4", ".cdf", ".netcdf", ".h5")
ZARR_MARKERS = ("zarr.json", ".zgroup")
# What the netCDF, HDF5 and Zarr libraries raise for a damaged file.
READ_ERRORS = (OSError, RuntimeError, ValueError)


def find_files(outputs: PathName | Iterable[PathName], design: Iterable[PathName] = ()) -> list[Path]:
    """The files and Zarr stores in paths, folders and patterns. The tables of `design` are not among them."""
    tables = {Path(table).expanduser().resolve() for table in design}
    found: list[Path] = []
    for name in outputs if isinstance(outputs, Iterable) and not isinstance(outputs, str) else [outputs]:
        if not isinstance(name, str | os.PathLike):
            raise InputError(f"outputs must be paths, patterns or a Dataset; got {type(outputs).__name__}.")
        path = Path(name).expanduser().absolute()
        matches = [path] if path.exists() else map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
        files = [file for match in matches for file in _contents(match)]
        if not files:
            cause = "holds no netCDF files, Zarr stores or tables" if path.is_dir() else "matches no file"
            raise InputError(f"{name} {cause}. Check the path.")
        found += files
    if not found:
        raise InputError("The list of output files is empty. Check the pattern that made it.")
    return sorted({path for path in found if path.resolve() not in tables} or set(found))


def is_table(path: Path) -> bool:
    """Whether a file is named like a table."""
    return path.suffix.lower() in TABLE_SUFFIXES


def is_model(dataset: xr.Dataset) -> bool:
    """Whether an opened file is a saved emulator."""
    return ATTRIBUTE in dataset.attrs


def open_output(
    path: Path, one_run: bool = False, *, group: str | None = None, keep: Collection[str] = (), **options: Any
) -> xr.Dataset:
    """Open a file of outputs in any format. `keep` and `options` are those of `read_table`.

    Its coordinates may lack indexes: building them doubles the time to open a file. See `with_indexes`.
    """
    if is_table(path):
        return table_to_dataset(read_table(path, keep=keep, **options), path, keep, one_run)
    return open_file(path, group, indexes=False)


def read_run(path: Path) -> xr.Dataset:
    """The outputs of one run, in memory."""
    with open_output(path, one_run=True) as run:
        return with_indexes(without_own_id(run).load())


def with_indexes(dataset: xr.Dataset) -> xr.Dataset:
    """The dataset with an index on each coordinate that is named after its dimension."""
    plain = {name: one for name, one in dataset.coords.variables.items() if name not in dataset.xindexes}
    return dataset.assign_coords(
        xr.Coordinates({name: one for name, one in plain.items() if one.dims == (name,)})
    )


def without_own_id(run: xr.Dataset) -> xr.Dataset:
    """A run's file may record the run's number, as a scalar or as a dimension of length one."""
    if dims := [dim for dim, size in run.sizes.items() if size == 1 and is_id_name(dim)]:
        run = run.squeeze(dims)
    ids = [name for name, variable in run.variables.items() if not variable.ndim and is_id_name(name)]
    return run.drop_vars(ids) if ids else run


def open_file(path: PathName, group: str | None = None, indexes: bool = True) -> xr.Dataset:
    """Open a netCDF file or Zarr store. Times that no calendar can decode stay as numbers."""
    source = Path(path).expanduser()
    engine = "zarr" if is_zarr(source) else "netcdf4"
    # Outputs in days or seconds, such as the length of a growing season, are to stay numbers.
    options: dict[str, Any] = {"decode_timedelta": False, "cache": False, "create_default_indexes": indexes}
    opener = partial(xr.open_dataset, source, engine=engine, group=group, **options)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", xr.SerializationWarning)
            warnings.filterwarnings("ignore", "Failed to open Zarr store with consolidated metadata")
            if engine == "netcdf4":
                _check_complete(source)
            try:
                dataset = opener()
            except (ValueError, OverflowError):
                dataset = opener(decode_times=False)
    except READ_ERRORS as error:
        if group is not None and isinstance(error.args[-1], KeyError):
            raise InputError(f"{path} has no group {group!r}.{_offer_groups(source, engine)}") from error
        raise InputError(f"{path} cannot be read ({getattr(error, 'strerror', None) or error}).") from error
    if not dataset.variables:
        dataset.close()
        raise InputError(f"{path} holds no variables to emulate.{_offer_groups(source, engine)}")
    described = dataset.set_coords(describing_variables(dataset))
    described.set_close(dataset.close)
    return described


def _contents(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = list(_walk(path))
    arrays = [file for file in files if file.is_dir() or file.suffix.lower() in NETCDF_SUFFIXES]
    return arrays or [file for file in files if is_table(file)]


def _walk(path: Path) -> Iterator[Path]:
    if not path.is_dir() or is_zarr(path):
        yield path
        return
    for child in path.iterdir():
        if not child.name.startswith((".", "~$")):
            yield from _walk(child)


def is_zarr(path: Path) -> bool:
    """Whether a path is a Zarr store."""
    return any((path / marker).exists() for marker in ZARR_MARKERS)


def _check_complete(path: Path) -> None:
    """The netCDF library reads zeros past the end of a classic file that was cut short. SciPy notices."""
    with path.open("rb") as file:
        if file.read(4) not in (b"CDF\x01", b"CDF\x02"):
            return
        from scipy.io import netcdf_file

        file.seek(0)
        try:
            netcdf_file(file, mmap=True).close()
        except (ValueError, TypeError, IndexError) as error:
            raise OSError("it is shorter than its header says") from error


def _offer_groups(path: Path, engine: str) -> str:
    if engine != "netcdf4":
        return ""
    import netCDF4

    with netCDF4.Dataset(path) as file:
        return f" Give netcdf_group= one of its groups {list(file.groups)}." if file.groups else ""
