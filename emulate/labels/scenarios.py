"""Putting a dynamic emulator under a forcing, an initial state and a horizon."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import pandas as pd
import xarray as xr

from emulate.arrays import Array
from emulate.errors import InputError
from emulate.labels.containers import as_numbers, index_coordinates
from emulate.labels.dimensions import RUN_NAMES, run_labels
from emulate.labels.forcing import Drivers, Positions
from emulate.labels.messages import listing, warn
from emulate.labels.nonlinear import Mapped, Transformed
from emulate.labels.outputs import OutputLayout
from emulate.labels.query import Query
from emulate.labels.training.pairing import Paired, match_runs
from emulate.labels.training.preparation import Batch, Intake
from emulate.labels.transforms.link import IDENTITY, Link
from emulate.strategies.contract import Posterior, Strategy, Training
from emulate.strategies.dynamic import Dynamic
from emulate.strategies.dynamic.frames import FrameIndex, split_cells
from emulate.strategies.dynamic.trajectories import Trajectories

NOT_DYNAMIC = (
    "forcing=, initial= and under() need an emulator of the simulator's step. Fit Emulator(Dynamic()) to "
    "trajectories, with fit(x, y, forcing=...)."
)


def with_forcing(
    batch: Batch, paired: Paired, forcing: Any, strategy: Strategy, drivers: Drivers | None
) -> Batch:
    """Training runs with their forcing. `drivers` are those of earlier runs, if there were any."""
    if not isinstance(strategy, Dynamic):
        Scenario(forcing).refuse()
        return batch
    drivers = drivers or Drivers.learn(strategy, batch.layout, forcing, len(batch.x))
    if forcing is None and drivers.forcing is not None:
        raise InputError("The earlier runs have a forcing, so the new ones need one too. Pass forcing=.")
    if forcing is None:
        return replace(batch, drivers=drivers)
    values = drivers.read(forcing, paired.positions, drivers.times)[0]
    return replace(
        batch,
        drivers=drivers,
        context={"forcing": np.broadcast_to(values, (len(batch.x), *values.shape[1:]))},
    )


def steady_link(link: Link | None, intake: Intake) -> Link | None:
    """A step needs one scale at all times, even where all the runs agree, as they may at the start."""
    if link is None or intake.drivers is None:
        return link
    kinds = link.kinds.copy()
    for columns in intake.outputs.columns.values():
        kinds[columns] = kinds[columns].max(initial=IDENTITY)
    link = replace(link, kinds=kinds)
    _modelled(link, np.asarray(intake.training.y), "y")
    return link


def numbered(training: Training) -> Training:
    """The runs, each with the number of its own forcing, as a posterior fitted to them takes them."""
    if "forcing" not in training.context:
        return training
    _, first, kind = np.unique(training.context["forcing"], axis=0, return_index=True, return_inverse=True)
    return replace(training, x=np.column_stack([training.x, first[kind.ravel()]]))


def for_all_runs(posterior: Posterior, training: Training) -> Posterior:
    """A posterior that was fitted to some of the runs, with the forcing of every one."""
    if "forcing" not in training.context:
        return posterior
    return _around(posterior, replace(core_of(posterior), forcing=training.context["forcing"]))


def core_of(posterior: Posterior) -> Trajectories:
    """The trajectories that lie beneath transforms and derived functions."""
    return core_of(posterior.inner) if isinstance(posterior, Mapped) else posterior  # type: ignore[return-value]


@dataclass(frozen=True, eq=False)
class Scenario:
    """What a user asks of a dynamic emulator. What is None stays as it was."""

    forcing: Any = None
    initial: Any = None
    times: Any = None

    def refuse(self) -> None:
        """For emulators that are not dynamic."""
        if any(value is not None for value in vars(self).values()):
            raise InputError(NOT_DYNAMIC)

    def shared(self, posterior: Posterior, intake: Intake, derived: bool) -> tuple[Posterior, Intake]:
        """The emulator for one scenario that all points share. Its training outputs belong to others."""

        def lone(labels: pd.Index, what: str) -> Array:
            if len(labels) > 1:
                raise InputError(
                    f"under() takes one {what} for all points; got {len(labels)}. Select one run's."
                )
            return np.zeros(1, dtype=int)

        posterior, intake = self._bound(posterior, intake, derived, lone)
        return posterior, replace(intake, training=replace(intake.training, y=None, context={}))

    def query(
        self, query: Query, intake: Intake, derived: bool, positions: Positions | None, loud: bool
    ) -> Query:
        """The query under this scenario, with the points that leave the training region flagged."""
        if intake.drivers is None:
            self.refuse()
            return query
        positions = positions or (lambda labels, what: match_runs(query.runs.index, labels, what))
        posterior, intake = self._bound(query.posterior, intake, derived, positions)
        core, x = core_of(posterior), query.x
        if max(len(core.forcing), 0 if core.initial is None else len(core.initial)) > 1:
            x = np.column_stack([x, np.arange(len(x))])
        left = _excursions(core, x, cast(Drivers, intake.drivers), loud)
        return Query(x, query.runs, posterior, intake.outputs, query.beyond | left)

    def _bound(
        self, posterior: Posterior, intake: Intake, derived: bool, positions: Positions
    ) -> tuple[Posterior, Intake]:
        if (drivers := intake.drivers) is None:
            raise InputError(NOT_DYNAMIC)
        core = core_of(posterior)
        forcing, times = self._forcing(core, drivers, positions)
        core = replace(core, forcing=forcing)
        if self.initial is not None:
            if derived:
                raise _too_late("initial=")
            frame = _initial_frames(self.initial, intake.outputs, drivers, positions)
            if isinstance(posterior, Transformed):
                frame = _modelled(
                    _link_at(posterior.link, core.index, np.arange(frame.shape[1])), frame, "initial"
                )
            core = replace(core, initial=_state_of(core, frame))
        if derived and not times.equals(drivers.times):
            raise _too_late("other times")
        if derived or times.equals(drivers.times):
            return _around(posterior, core), intake

        outputs = _retimed(intake.outputs, drivers.time, times)
        moved: Posterior = core.moved(index := FrameIndex.of(outputs.grids, drivers.time))
        if isinstance(posterior, Transformed):
            moved = Transformed.of(moved, _link_at(posterior.link, core.index, index.cells))
        training = replace(intake.training, y=None, variables=outputs.variables, grids=outputs.grids)
        return moved, replace(
            intake, outputs=outputs, training=training, drivers=replace(drivers, times=times)
        )

    def _forcing(self, core: Trajectories, drivers: Drivers, positions: Positions) -> tuple[Array, pd.Index]:
        times = None if self.times is None else drivers.horizon(self.times)
        if self.forcing is not None:
            return drivers.read(self.forcing, positions, times)
        times = drivers.times if times is None else times
        if drivers.forcing is None:
            return np.empty((1, len(times), 0)), times
        if len(core.forcing) > 1:
            raise InputError(
                "The training runs had different forcings, so there is none to assume. Pass forcing=."
            )
        if not times.equals(drivers.times[: len(times)]):
            raise InputError(
                "The emulator's own forcing does not cover these times from its start. Pass forcing=."
            )
        return core.forcing[:, : len(times)], times


def _around(posterior: Posterior, core: Trajectories) -> Posterior:
    return replace(posterior, inner=_around(posterior.inner, core)) if isinstance(posterior, Mapped) else core


def _too_late(what: str) -> InputError:
    return InputError(
        f"A derived emulator cannot take {what}. Set the scenario first: emulator.under(...).derive(...)."
    )


def _link_at(link: Link, index: FrameIndex, cells: Array) -> Link:
    """The link of outputs in these cells of the frame, which is the same at every time."""
    return link.select(np.unique(index.cells, return_index=True)[1][cells])


def _modelled(link: Link, values: Array, what: str) -> Array:
    modelled = link.forward(values)
    if np.isinf(modelled).any():
        raise InputError(
            f"{what} reaches a bound at which its transform is infinite, as the logarithm is at 0. Use "
            "transform='sqrt', or leave out those times."
        )
    return modelled


def _retimed(layout: OutputLayout, time: str, times: pd.Index | None) -> OutputLayout:
    """The layout at other times or, for None, of one frame. A cell with a value at any time is kept."""
    fields = []
    for field, grid in zip(layout.fields, layout.grids, strict=True):
        others = {dim: size for dim, size in field.sizes.items() if dim != time}
        mask = np.zeros(tuple(others.values()), dtype=bool)
        mask.flat[split_cells(grid, time)[1]] = True
        sizes = others if times is None else field.sizes | {time: len(times)}
        cells = np.flatnonzero(xr.Variable(list(others), mask).set_dims(sizes).values)
        passed = times is None and list(field.sizes).index(time) < field.run_axis
        fields.append(replace(field, sizes=sizes, cells=cells, run_axis=field.run_axis - passed))
    static = layout.static.drop_dims(time, errors="ignore")
    if times is not None and (labels := index_coordinates(time, times)):
        static = static.assign_coords(labels)
        if time in layout.static.coords:
            static[time].attrs = {
                key: value for key, value in layout.static[time].attrs.items() if key != "bounds"
            }
    return replace(layout, fields=tuple(fields), static=static)


def _initial_frames(initial: Any, outputs: OutputLayout, drivers: Drivers, positions: Positions) -> Array:
    """(runs or 1, c) frames, with NaN in the cells that `initial` does not give."""
    frame = _retimed(outputs, drivers.time, None)
    states = replace(frame, fields=tuple(field for field in frame.fields if field.name in drivers.states))
    if isinstance(initial, Mapping) and not isinstance(initial, xr.Dataset):
        several = any(np.ndim(initial.get(field.name, 0)) > len(field.sizes) for field in states.fields)
        initial = (
            (
                xr.Dataset
                if any(isinstance(each, xr.DataArray) for each in initial.values())
                else pd.DataFrame
            )(initial)
            if several
            else initial
        )
    labels = None
    if isinstance(initial, xr.Dataset | xr.DataArray):
        if initial.sizes.get(drivers.time, 1) > 1:
            raise InputError(f"initial is the state at the first time alone, as in y.isel({drivers.time}=0).")
        initial = initial.isel({drivers.time: 0}, missing_dims="ignore").drop_vars(
            drivers.time, errors="ignore"
        )
        for dim in (dim for dim in initial.dims if dim == drivers.run or str(dim).lower() in RUN_NAMES):
            labels = run_labels(initial, dim).index
    elif isinstance(initial, pd.DataFrame):
        labels = initial.index
    elif not isinstance(initial, Mapping | pd.Series):
        initial = np.asarray(as_numbers(initial, "initial"))
        labels = pd.RangeIndex(len(initial)) if initial.ndim > len(states.fields[0].sizes) else None
    if labels is None:
        return frame.flatten_field(initial)[None]
    values = np.full((len(labels), frame.size), np.nan)
    values[:, np.isin(np.array(frame.names)[frame.variables], drivers.states)] = states.flatten(initial)
    return values[positions(labels, "initial")] if len(labels) > 1 else values


def _state_of(core: Trajectories, frames: Array) -> Array:
    with np.errstate(invalid="ignore"):
        state = core.coordinates(frames)[:, : core.coordinates.states]
    if (lacking := ~np.isfinite(state.sum(axis=0))).any():
        names = np.array(core.coordinates.names[: len(lacking)])[lacking]
        raise InputError(
            f"initial lacks finite values for {listing(names)}. Give the whole state, or none of it."
        )
    return state


def _excursions(core: Trajectories, x: Array, drivers: Drivers, loud: bool) -> Any:
    first = core.excursions(x)
    left = first < len(drivers.times)
    if loud and left.any():
        names = np.array([*core.coordinates.names[: core.coordinates.states], *drivers.names])
        warn(
            f"At {left.any(axis=1).sum():,} of the {len(x):,} points, the trajectory leaves the training "
            f"range of {listing(names[left.any(axis=0)])}, first at {drivers.time} "
            f"{drivers.times[first.min()]}. From there on the predictions are extrapolations, marked by "
            "their `outside`."
        )
    return left.any(axis=1)
