"""The pairs plot and the page of a history match."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import TwoSlopeNorm
from matplotlib.figure import Figure
from scipy import stats

from emulate.arrays import Array
from emulate.diagnostics.drawing import panels
from emulate.diagnostics.maps import draw_field
from emulate.diagnostics.page import Block, Page, Section
from emulate.studies.observed.figures import bin_edges, draw_pairs, places, shown_inputs
from emulate.studies.observed.misfit import Misfit

if TYPE_CHECKING:
    from emulate.studies.matching.match import HistoryMatch

BINS = 14
COLOURS = "RdBu_r"
MOST_FIELDS = 6


def pairs(match: "HistoryMatch", inputs: Sequence[str] | None) -> Figure:
    """The region's points below the diagonal, and the least implausibility found above it."""
    domain, (unit, values) = match.domain, match.visited
    table = domain.table(unit)
    kept = table.iloc[:0] if match.conflict else match.sample(match.population)
    names = shown_inputs(domain, kept if len(kept) else table.iloc[np.argsort(values)[:100]], inputs)
    edges = {name: bin_edges(domain, name, bins=BINS) for name in names}
    visited, norm = places(domain, table), TwoSlopeNorm(1, 0, 3)
    ratios = np.minimum(values / match.threshold, 1e3)

    def least(ax: Axes, x: str, y: str) -> None:
        grid = stats.binned_statistic_2d(
            visited[x], visited[y], ratios, "min", [edges[x], edges[y]]
        ).statistic
        ax.pcolormesh(edges[x], edges[y], grid.T, norm=norm, cmap=COLOURS)

    figure = draw_pairs(domain, kept, edges, least)
    if len(names) > 1:
        scale = figure.colorbar(ScalarMappable(norm, COLOURS), ax=figure.axes, shrink=0.4, extend="max")
        scale.set_label("least implausibility / threshold", fontsize=9)
    return figure


def misses(misfit: Misfit, best: Array) -> Block:
    """The signed score of each observation at the one point `best`: pictures, or a table of scalars."""
    observations = misfit.observations
    mean, variance = (values[0] for values in misfit.moments(best))
    scores = (mean - observations.values) / np.sqrt(variance + observations.variance)
    dataset, names = observations.layout.to_dataset(scores, {}, power=0), list(observations.variables)
    if len(names) == len(observations):
        return pd.DataFrame({"observed": observations.values, "emulated": mean, "score": scores}, index=names)
    names = sorted(names, key=lambda name: -float(abs(dataset[name]).max()))[:MOST_FIELDS]
    figure, axes = panels(len(names), 2)
    for ax, name in zip(axes, names, strict=True):
        field = dataset[name].squeeze()
        # A line is not drawn through a lone value between gaps.
        field = field.dropna(field.dims[0]) if field.ndim == 1 else field
        draw_field(ax, field, title=name, limits=(-4, 4), cmap=COLOURS)
    return figure


def fit_section(misfit: Misfit, best: Array) -> Section:
    """How well the best inputs match."""
    text = (
        "The emulator less the observations at the best inputs, in standard deviations of all errors "
        "together. Values beyond ±3, or broad patches of one sign, point to a discrepancy."
    )
    return Section("The best match", [text, misses(misfit, best)])


def page(match: "HistoryMatch", title: str) -> Page:
    """What is left of the space or, if nothing is, why."""
    text = (
        "On the diagonal: each input within the region (blue) and in the whole space (grey). Below: points "
        "of the region. Above: the least implausibility found behind each pair; red is ruled out."
    )
    if match.conflict is None:
        first = Section("The inputs within the region", [match.summary()])
    else:
        first = Section("Why", [match.conflict.sentences(), match.conflict.observations])
    wave = next(each for each in reversed(match.waves) if each.knows(match.closest).all())
    sections = [
        first,
        Section("Pairs of inputs", [text, pairs(match, None)]),
        fit_section(wave.misfit, wave.domain.inputs.encode(match.closest)),
    ]
    return Page(title, match.conclusion, sections, [match.rules], tone="bad" if match.conflict else "neutral")
