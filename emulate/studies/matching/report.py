"""The pairs plot and the page of a history match."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import TwoSlopeNorm
from matplotlib.figure import Figure
from scipy import stats

from emulate.diagnostics.page import Page, Section
from emulate.studies.observed.figures import COLOURS, bin_edges, draw_pairs, fit_section, places, shown_inputs

if TYPE_CHECKING:
    from emulate.studies.matching.match import HistoryMatch

BINS = 14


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
