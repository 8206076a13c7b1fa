"""What the models of recorded series share: labels in and out, simulation, validation and saving."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from os import PathLike
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from emulate.arrays import Array, Seed
from emulate.diagnostics.trials import on_series
from emulate.diagnostics.validation import Validation
from emulate.errors import InputError
from emulate.gp.dynamics.rollout import widened
from emulate.labels import modelfile
from emulate.labels.clock import check_step
from emulate.labels.messages import listing, warn
from emulate.labels.prediction import Prediction
from emulate.parallel import single_threaded
from emulate.settings import Settings, check_count
from emulate.systems.records import Channels, Record, Timeline, read_record, split_records, times_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PATHS = 200
HELD_OUT_SHARE = 1 / 3
# How far beyond the training range, in widths of that range, a value is outside it, and a path has diverged.
MARGIN, DIVERGED_SPANS = 0.1, 10
# Paths and their noise take 12 GB at this many values.
MOST_VALUES = 500_000_000


@dataclass(eq=False, repr=False)
class SeriesModel(Settings):
    """Options, and after `fit` the fitted state, in `init=False` fields whose names end in an underscore."""

    seed: int = field(default=0, kw_only=True)
    outputs_: Channels = field(init=False)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the fitted model to one netCDF file, which `emulate.load` reads."""
        self._require_fitted()
        modelfile.save(self, path)

    def _require_fitted(self) -> None:
        if not hasattr(self, "outputs_"):
            raise InputError(f"This {type(self).__name__} has not been fitted. Call fit first.")


class System(ABC):
    """An identified system, on arrays: T steps, a inputs, k outputs."""

    @property
    @abstractmethod
    def memory(self) -> int:
        """How many measured outputs it takes to start a simulation."""

    @abstractmethod
    def paths(self, u: Array, initial: Array, count: int, rng: np.random.Generator) -> Array:
        """Independent draws (count, T, k) of the outputs, whose first rows (any number, or NaN) are known."""

    @abstractmethod
    def ahead(self, record: Record, steps: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """The (T, k) mean and variance of each output, given those at least `steps` earlier."""

    def ensemble(self, u: Array, initial: Array, rng: np.random.Generator) -> Array:
        """The paths that a simulation summarises. Override where they can be chosen better than at random."""
        return self.paths(u, initial, PATHS, rng)


@dataclass(eq=False, repr=False)
class DrivenModel(SeriesModel, ABC):
    """A model of outputs `y` that inputs `u` drive, both at evenly spaced times."""

    inputs_: Channels = field(init=False)
    step_: float | None = field(init=False)
    records_: list[Record] = field(init=False)
    system_: System = field(init=False)

    @abstractmethod
    def _learn(self, records: list[Record]) -> System:
        """Identify the system. The records' inputs have no gaps."""

    def fit(self, u: Any, y: Any) -> Self:
        """Learn from one record, or from lists of records. NaN and absent times are gaps."""
        return self._fit(*read_training(u, y))

    def _fit(self, inputs: Channels, outputs: Channels, records: list[Record], step: float | None) -> Self:
        check_count("seed", self.seed, 0)
        with single_threaded():
            self.system_ = self._learn(records)
        self.inputs_, self.outputs_, self.records_, self.step_ = inputs, outputs, records, step
        return self

    def simulate(self, u: Any, initial: Any = None) -> Prediction:
        """Run freely under `u`. `initial` holds the first measured outputs, with which the result begins."""
        drive, known, timeline = self._read_start(u, initial, PATHS)
        with single_threaded():
            draws = self.system_.ensemble(drive, known, np.random.default_rng(self.seed))
        draws = _at_times(draws, timeline)
        u_seen, y_seen = (np.vstack([getattr(each, name) for each in self.records_]) for name in "uy")
        if (lost := _outside(draws, y_seen, DIVERGED_SPANS)).any():
            warn(
                f"{lost.any(axis=1).sum()} of {len(lost)} paths diverge far beyond the measured outputs, "
                f"the first at {timeline.times[lost.any(axis=0).argmax()]}. Use fewer lags, or train on "
                "inputs like these."
            )
        beyond = _outside(drive[timeline.steps], u_seen, MARGIN) | _outside(
            draws.mean(axis=0), y_seen, MARGIN
        )
        return replace(self.outputs_.prediction_from_draws(timeline.times, draws), beyond=beyond)

    def sample(self, u: Any, count: int = 1, *, initial: Any = None, seed: Seed = None) -> Any:
        """Whole simulated paths, along a leading dimension "draw"."""
        check_count("The number of draws", count)
        drive, known, timeline = self._read_start(u, initial, count)
        with single_threaded():
            draws = self.system_.paths(drive, known, count, np.random.default_rng(seed))
        return self.outputs_.restore(timeline.times, _at_times(draws, timeline))

    def predict(self, u: Any, y: Any, steps: int = 1) -> Prediction:
        """Each output, from the inputs up to its time and the outputs measured at least `steps` earlier."""
        self._require_fitted()
        check_count("steps", steps)
        (record,), (timeline,) = self._read(_single(u, "predict"), _single(y, "predict"))
        with single_threaded():
            mean, variance = self.system_.ahead(record, steps, np.random.default_rng(self.seed))
        return self.outputs_.prediction(timeline.times, mean[timeline.steps], variance[timeline.steps])

    def validate(self, u: Any = None, y: Any = None) -> Validation:
        """Score a free simulation, with one-step scores and residual tests beside it in `extras`.

        Without arguments, refit to the first two thirds of each training record and simulate the rest.
        """
        self._require_fitted()
        if (u is None) != (y is None):
            raise InputError("validate needs both u and y, or neither to hold out part of the training data.")
        if u is not None:
            return self._validation(self.system_, *self._read(u, y))
        cuts = [(each, len(each) - int(HELD_OUT_SHARE * len(each))) for each in self.records_]
        with single_threaded():
            system = self._learn([each[:cut] for each, cut in cuts])
        held = [(each[cut:], pd.RangeIndex(cut, len(each))) for each, cut in cuts if cut < len(each)]
        return self._validation(system, [each for each, _ in held], [Timeline.of(at, "y") for _, at in held])

    def plot(self, u: Any = None, y: Any = None, variable: str | None = None) -> "Figure":
        """The free simulation of `validate` with its 95% interval, over the measured output."""
        return self.validate(u, y).plot("series", variable)

    def _validation(self, system: System, records: list[Record], timelines: list[Timeline]) -> Validation:
        from emulate.systems.residuals import residual_checks

        rng, parts, labels = np.random.default_rng(self.seed), [], []
        for record, timeline in zip(records, timelines, strict=True):
            _refuse_huge(PATHS * record.y.size)
            with single_threaded():
                draws = system.ensemble(record.u, record.y[: system.memory], rng)
                mean, variance = system.ahead(record, 1, rng)
            scored = timeline.steps >= system.memory
            columns = (
                record.u,
                record.y,
                draws.mean(axis=0),
                draws.std(axis=0, ddof=1),
                mean,
                np.sqrt(variance),
            )
            parts.append([values[timeline.steps[scored]] for values in columns])
            labels.append(timeline.times[scored])
        u, y, mean, std, *one_step = map(np.concatenate, zip(*parts, strict=True))
        if np.isnan(y).all():
            raise InputError(
                f"There is nothing to score after the {system.memory} outputs that start the simulation. "
                "Give a longer record."
            )
        layout = self.outputs_.layout
        table = pd.DataFrame(u, labels[0] if len(labels) == 1 else None, self.inputs_.names)
        check = Validation(on_series(y, mean, std, layout.variables), layout, table, repr(self))
        ahead = replace(check, trial=on_series(y, one_step[0], one_step[1], layout.variables))
        errors = pd.DataFrame(
            (y - one_step[0]) / np.maximum(one_step[1], 1e-300), columns=self.outputs_.names
        )
        return replace(check, extras={"One step ahead": ahead.scores, **residual_checks(errors, table)})

    def _read(self, u: Any, y: Any) -> tuple[list[Record], list[Timeline]]:
        records, timelines = _read_records(self.inputs_, self.outputs_, u, y)
        for timeline in timelines:
            check_step(timeline.step, self.step_, "u and y")
        return [replace(record, u=_bridged(record.u)) for record in records], timelines

    def _read_start(self, u: Any, initial: Any, count: int) -> tuple[Array, Array, Timeline]:
        self._require_fitted()
        u = _single(u, "simulate")
        timeline = Timeline.of(times_of(u), "u")
        check_step(timeline.step, self.step_, "u")
        drive = _bridged(timeline.spread(self.inputs_.read(u)))
        _refuse_huge(count * len(drive) * self.outputs_.layout.size)
        known = np.empty((0, self.outputs_.layout.size))
        if initial is not None and len(given := times_of(initial)):
            _check_initial(given, timeline.times)
            first = replace(timeline, steps=timeline.steps[: len(given)])
            known = first.spread(replace(self.outputs_, role="initial").read(initial))
        return drive, known, timeline


def read_training(u: Any, y: Any, role: str = "y") -> tuple[Channels, Channels, list[Record], float | None]:
    """The channels of `u` and `y`, their stretches without gaps in `u`, and the length of a step."""
    inputs, outputs = Channels.of(split_records(u)[0], "u"), Channels.of(split_records(y)[0], role)
    records, timelines = _read_records(inputs, outputs, u, y)
    for timeline in timelines:
        check_step(timeline.step, timelines[0].step, "a later record")
    records = _without_input_gaps(records)
    measured = np.vstack([np.full((1, outputs.layout.size), np.nan), *(each.y for each in records)])
    if (empty := np.isnan(measured).all(axis=0)).any():
        names = listing(np.array(outputs.names)[empty])
        raise InputError(f"In {role}, {names} has no values at the times where u has. Leave it out.")
    return inputs, outputs, records, timelines[0].step


def _read_records(inputs: Channels, outputs: Channels, u: Any, y: Any) -> tuple[list[Record], list[Timeline]]:
    u_parts, y_parts = split_records(u), split_records(y)
    if len(u_parts) == 1 and u_parts[0] is u and not isinstance(y, list | tuple):
        u_parts *= len(y_parts)  # As in xarray, what lacks the records' dimension is shared.
    if len(u_parts) != len(y_parts):
        raise InputError(
            f"u has {len(u_parts)} records but y has {len(y_parts)}. Give one of each for every record."
        )
    pairs = [read_record(inputs, outputs, *pair) for pair in zip(u_parts, y_parts, strict=True)]
    return [record for record, _ in pairs], [timeline for _, timeline in pairs]


def _single(series: Any, method: str) -> Any:
    records = split_records(series)
    if len(records) > 1:
        raise InputError(f"{method} takes one record at a time; got {len(records)}. Call it for each.")
    return records[0]


def _check_initial(given: pd.Index, times: pd.Index) -> None:
    if len(given) > len(times):
        raise InputError(
            f"initial has {len(given):,} times, more than the {len(times):,} of u. It holds the outputs at "
            "the first times of u, as in initial=y[:10]."
        )
    labelled = all(not index.equals(pd.RangeIndex(len(index))) for index in (given, times))
    if labelled and not given.equals(times[: len(given)]):
        raise InputError(
            f"initial starts at {given[0]} and u at {times[0]}, or their times differ later. initial holds "
            "the outputs at the first times of u: begin u where initial begins."
        )


def _without_input_gaps(records: list[Record]) -> list[Record]:
    """The stretches in which every input is known."""
    pieces, lost = [], 0
    for record in records:
        known = ~np.isnan(record.u).any(axis=1)
        edges = np.flatnonzero(np.diff(known, prepend=False, append=False))
        pieces += [record[start:stop] for start, stop in edges.reshape(-1, 2)]
        lost += int(np.count_nonzero(~np.isnan(record.y[~known]).all(axis=1)))
    if lost:
        warn(f"u is missing at {lost:,} times where y is not. The fit leaves out those times.")
    return pieces


def _bridged(u: Array) -> Array:
    """A simulation cannot skip a step, so gaps in its inputs are crossed in straight lines."""
    gaps = np.isnan(u)
    if gaps.all(axis=0).any():
        raise InputError("A column of u has no values. Give every input that the model was fitted to.")
    if not gaps.any():
        return u
    warn(f"u is missing at {gaps.any(axis=1).sum():,} steps, where it was interpolated linearly.")
    steps = np.arange(len(u))
    return np.column_stack(
        [np.interp(steps, steps[~gap], own[~gap]) for own, gap in zip(u.T, gaps.T, strict=True)]
    )


def _outside(values: Array, seen: Array, spans: float) -> Any:
    low, high = widened(np.nanmin(seen, axis=0), np.nanmax(seen, axis=0), spans)
    return ((values <= low) | (values >= high)).any(axis=-1, where=low < high)


def _at_times(draws: Array, timeline: Timeline) -> Array:
    return draws if draws.shape[1] == len(timeline.steps) else draws[:, timeline.steps]


def _refuse_huge(values: int) -> None:
    if values > MOST_VALUES:
        raise InputError(
            f"The paths would hold {values:,} values, past the limit of {MOST_VALUES:,}. Simulate the record "
            "in parts, or ask for fewer draws."
        )
