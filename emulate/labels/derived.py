"""A user's function of the outputs, as a map between matrices, and the posterior of its values."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from emulate.arrays import Array, blocks
from emulate.errors import InputError
from emulate.labels.containers import as_dataset
from emulate.labels.nonlinear import Sampled
from emulate.labels.outputs import OutputLayout
from emulate.labels.storage import BLOCK_VALUES
from emulate.state import storable
from emulate.strategies.contract import Posterior, dense

# Linearity is tested on fields this many times as large as any that the emulator predicts.
REACH = 1e3
TYPICAL_RUNS = (3, 24)
TOLERANCE, ROUND_OFF = 1e-6, 1e-13
# A linear function's matrix takes one evaluation for each output, and is only found up to this many values.
MOST_PROBED = 300_000_000


@storable("affine")
@dataclass(frozen=True, eq=False)
class Affine:
    """The function y ↦ constant + y @ matrix."""

    constant: Array  # (e,)
    matrix: Any  # (d, e), sparse

    def __call__(self, y: Array) -> Array:
        return y @ self.matrix + self.constant


@dataclass(frozen=True, eq=False)
class Applied:
    """A user's function, from a matrix (m, d) of outputs to a matrix (m, e) of derived values."""

    function: Callable[[Any], Any]
    source: OutputLayout
    target: OutputLayout
    stacked: bool  # whether the function can be given many runs at once

    def __call__(self, y: Any) -> Array:
        derived = np.empty((len(y), self.target.size))
        for rows in blocks(len(y), max(self.source.full_size, self.target.full_size), BLOCK_VALUES):
            # A lone run goes in twice, so that `squeeze` cannot take the run dimension away.
            runs = np.resize(y[rows], (max(2, rows.stop - rows.start), y.shape[1]))
            with np.errstate(all="ignore"):
                result = _evaluate(self.function, self.source, runs, self.stacked)
            derived[rows] = self.target.flatten(result)[: rows.stop - rows.start]
        return derived

    @property
    def __name__(self) -> str:
        return getattr(self.function, "__name__", "given to derive()")


@dataclass(frozen=True, eq=False)
class Derivation:
    """How derived outputs follow from an emulator's own."""

    applied: Applied
    linear: bool
    centre: Array  # (d,) typical outputs
    reach: Array  # (d,) how far from them linearity was tested
    draws: int
    seed: int

    @classmethod
    def learn(
        cls, function: Callable[[Any], Any], source: OutputLayout, typical: Array, draws: int, seed: int
    ) -> "Derivation":
        """Find out how to call `function` and whether it is linear, by trying it on a few `typical` runs."""
        if not callable(function):
            raise InputError(f"derive() needs a function of the outputs; got {type(function).__name__}.")
        centre = typical.mean(axis=0)
        size = np.abs(typical).max(axis=0)
        reach = REACH * np.where(size > 0, size, size.max() or 1)
        far = reach * np.random.default_rng(0).standard_normal((3, len(centre)))
        with _quietly():
            applied = _stacked(function, source, typical, centre + far) or _one_by_one(
                function, source, typical
            )
            defined: Any = np.isfinite(applied(typical)).any(axis=0)
            # A selection by value, such as y.where(y > 0), may have cells that no typical run fills.
            with suppress(Exception):
                defined |= np.isfinite(applied(np.stack([centre - reach, centre + reach]))).any(axis=0)
            if not defined.any():
                raise InputError(
                    "The derived function gave nothing but NaN. Masked cells reach it as NaN, so use "
                    "reductions that skip them, such as xarray's or numpy.nansum."
                )
            applied = replace(applied, target=applied.target.select(defined))
            return cls(
                applied, _is_linear(applied, centre, typical - centre, far), centre, reach, draws, seed
            )

    def posterior(self, inner: Posterior) -> Posterior:
        """The posterior of the derived outputs: exact if they are linear in Gaussian ones."""
        if self.linear and inner.gaussian:
            basis, remainder = self._image(inner.basis), self._image(inner.remainder)
            if len(remainder) > remainder.shape[1]:
                remainder = np.linalg.qr(remainder, mode="r")
            return replace(
                inner, offset=self.applied(inner.offset[None])[0], basis=basis, remainder=remainder
            )
        outputs = self.applied.target.size
        function = self._matrix() or self.applied
        return Sampled.around(
            inner,
            outputs,
            function=function,
            columns=np.arange(outputs),
            linear=self.linear,
            draws=self.draws,
            seed=self.seed,
        )

    def values(self, y: Any) -> Array:
        """The derived values of simulated runs, and NaN where they depend on a value that a run lacks."""
        derived = np.empty((len(y), self.applied.target.size))
        for rows in blocks(len(y), y.shape[1], BLOCK_VALUES):
            runs = np.asarray(y[rows])
            gaps = np.isnan(runs)
            derived[rows] = self.applied(np.where(gaps, self.centre, runs))
            if gaps.any():
                noise = np.random.default_rng(0).standard_normal(len(self.centre))
                with _quietly():
                    moved = self.applied(np.where(gaps, self.centre + self.reach * noise, runs))
                derived[rows][moved != derived[rows]] = np.nan
        return np.where(np.isfinite(derived), derived, np.nan)

    def _image(self, directions: Any) -> Any:
        """The linear part of the function on each row. Long steps keep the round-off small."""
        at_centre, parts = self.applied(self.centre[None]), []
        for rows in blocks(directions.shape[0], self.applied.source.full_size, BLOCK_VALUES) or [slice(0)]:
            steps = dense(directions[rows])
            lengths = np.abs(steps / self.reach).max(axis=1, keepdims=True)
            part = (
                self.applied(self.centre + steps / np.where(lengths > 0, lengths, 1)) - at_centre
            ) * lengths
            parts.append(
                sparse.csr_array(part) if sparse.issparse(directions) else part.astype(directions.dtype)
            )
        return sparse.vstack(parts, format="csr") if sparse.issparse(directions) else np.vstack(parts)

    def _matrix(self) -> Affine | None:
        source = self.applied.source
        if not self.linear or source.size * source.full_size > MOST_PROBED:
            return None
        matrix = self._image(sparse.eye_array(source.size, format="csr"))
        return Affine(self.applied(self.centre[None])[0] - self.centre @ matrix, matrix)


def typical_outputs(posterior: Posterior, x: Array) -> Array:
    """Runs to try a function on, free of gaps: the means at as many training inputs as fit in a block."""
    count = np.clip(BLOCK_VALUES // (4 * len(posterior.offset)), *TYPICAL_RUNS)
    return posterior.marginals(x[np.linspace(0, len(x) - 1, count).astype(int)]).mean


@contextmanager
def _quietly() -> Iterator[None]:
    """Trial fields are absurd on purpose, and what a function says about them is no news to the user."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        yield


def _evaluate(function: Callable[[Any], Any], source: OutputLayout, y: Array, stacked: bool) -> Any:
    """The function's results for the runs `y`, along the run dimension."""
    if stacked:
        return function(source.restore(y.copy()))
    if source.container.kind in ("Dataset", "DataArray"):
        runs = source.restore(y.copy())
        results = [_as_xarray(function(runs.isel({source.dim: at}))) for at in range(len(y))]
        return xr.concat(
            results, source.dim, data_vars="all", coords="minimal", compat="override", join="exact"
        )
    results = [function(source.restore(run.copy(), {})) for run in y]
    if isinstance(results[0], pd.Series | Mapping):
        return pd.DataFrame(results).reset_index(drop=True)
    return pd.Series(results) if source.container.tabular and not np.ndim(results[0]) else np.stack(results)


def _as_xarray(result: Any) -> Any:
    if isinstance(result, xr.Dataset | xr.DataArray):
        return result
    return xr.Dataset(result) if isinstance(result, Mapping) else xr.DataArray(result)


def _target(result: Any, source: OutputLayout) -> OutputLayout:
    dataset, container = as_dataset(result)
    if container.tabular or container.kind == "array":
        return replace(OutputLayout.learn(result), dim=source.dim)
    return OutputLayout.from_dataset(dataset, container, source.dim)


def _stacked(
    function: Callable[[Any], Any], source: OutputLayout, typical: Array, far: Array
) -> Applied | None:
    """The function on stacks of runs, if it takes them and each run's result ignores the other runs."""
    try:
        target = _target(_evaluate(function, source, typical, stacked=True), source)
        results = [
            target.flatten(_evaluate(function, source, runs, stacked=True))
            for runs in (typical, np.vstack([far[:1], typical[::-1], far[1:]]))
        ]
    except Exception:  # A real fault will recur one run at a time, and be reported then.
        return None
    if [len(result) for result in results] != [len(typical), len(typical) + len(far)]:
        return None
    alone, among_others = results[0], results[1][1 : len(typical) + 1][::-1]
    slack = 1e3 * ROUND_OFF * np.abs(np.nan_to_num(alone, posinf=0, neginf=0)).max(axis=0)
    same = np.isclose(alone, among_others, rtol=0, atol=slack, equal_nan=True).all()
    return Applied(function, source, target, stacked=True) if same else None


def _one_by_one(function: Callable[[Any], Any], source: OutputLayout, typical: Array) -> Applied:
    try:
        target = _target(_evaluate(function, source, typical, stacked=False), source)
    except Exception as error:
        raise InputError(
            f"The derived function failed on one run's outputs ({type(error).__name__}: {error}). It is "
            f"given outputs like y, which has {source}, and must return numbers that depend on no other run."
        ) from error
    return Applied(function, source, target, stacked=False)


def _is_linear(applied: Applied, centre: Array, near: Array, far: Array) -> bool:
    """Whether changes add up: small ones, and ones that reach far beyond any prediction."""
    try:
        at_centre = applied(centre[None])[0]
        small, doubled, large = (applied(centre + step) - at_centre for step in (near, 2 * near, far))
        mixed = applied(centre + far[0] + near) - at_centre
        summed = applied(centre + np.stack([-far[0], far[0] + far[1], far[1] + far[2]])) - at_centre
    except Exception:  # A linear function would have taken any values.
        return False
    sums = np.stack([-large[0], large[0] + large[1], large[1] + large[2]])
    slack = TOLERANCE * np.abs(small).max(axis=0) + ROUND_OFF * (
        np.abs(large).max(axis=0) + np.abs(at_centre)
    )
    misfits = (doubled - 2 * small, mixed - small - large[0], summed - sums)
    # A variable that never moved may be a condition that none of these fields happened to meet.
    moved = all(large[:, own].any() for own in applied.target.columns.values() if own.stop > own.start)
    return moved and all(np.isfinite(each).all() and (np.abs(each) <= slack).all() for each in misfits)
