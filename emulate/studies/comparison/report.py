"""The figure and the page of a comparison."""

from typing import TYPE_CHECKING

import xarray as xr
from matplotlib.figure import Figure

from emulate.diagnostics.drawing import BLUE, GREY, ORANGE, draw_bars, label, panels
from emulate.diagnostics.page import Block, Page, Section
from emulate.diagnostics.report import HEADINGS, SCORES_HELP, TONES
from emulate.diagnostics.scores import NOMINAL
from emulate.diagnostics.verdict import OVERCONFIDENT, VALID

if TYPE_CHECKING:
    from emulate.studies.comparison.ranking import Comparison

COLOURS = {VALID: BLUE, OVERCONFIDENT: ORANGE}
COLUMNS = ["nrmse", "crps", "coverage", "verdict"]
MOST_DETAILED = 12


def chart(comparison: "Comparison") -> Figure:
    """Bars of each score, coloured by the verdict."""
    tried = comparison.loc[list(comparison.checks)]
    prefixes = ["", *(f"{name}_" for name in comparison.derived)]
    figure, axes = panels(4 * len(prefixes), 4, height=0.9 + 0.28 * len(tried), sharey=True)
    if tried.empty:
        return figure
    for row, prefix in enumerate(prefixes):
        colours = [COLOURS.get(verdict, GREY) for verdict in tried[f"{prefix}verdict"]]
        for ax, key in zip(axes[4 * row :], ("nrmse", "crps", "coverage", "seconds"), strict=False):
            if prefix + key not in tried:
                ax.remove()
                continue
            draw_bars(ax, xr.DataArray(tried[prefix + key]), color=colours)
            label(ax, f"{prefix[:-1]} {HEADINGS.get(key, key)}")
            if key == "coverage":
                ax.axvline(NOMINAL, color="black", linewidth=1)
    return figure


def page(comparison: "Comparison", title: str, notes: list[str]) -> Page:
    """The conclusion, the ranking, the derived outputs, and the strategies that were not tried."""
    tried, sections = comparison.loc[list(comparison.checks)], []
    best = next(iter(comparison.checks.values()), None)
    if best:
        ranking: list[Block] = [
            tried[[*COLUMNS, "seconds"]].rename(columns=HEADINGS),
            "Strategies are ranked by CRPS. Scores are means over the variables; seconds are for one fit. "
            "Blue bars are valid, orange ones overconfident and grey ones underconfident.",
            chart(comparison),
            SCORES_HELP,
            [*best.remarks, *notes],
        ]
        sections.append(Section("Ranking", ranking))
        for name in comparison.derived:
            table = tried[[f"{name}_{key}" for key in COLUMNS]].set_axis(COLUMNS, axis=1)
            sections.append(Section(f"Derived: {name}", [table.rename(columns=HEADINGS)]))
        if 1 < len(best.scores) <= MOST_DETAILED:
            sections.append(Section("By variable", [comparison.details.rename(columns=HEADINGS)]))
    if len(tried) < len(comparison):
        sections.append(Section("Not tried", [comparison.drop(tried.index)[["reason"]]]))
    return Page(
        title,
        comparison.conclusion,
        sections,
        details=[list(best.verdict.findings)] if best else [],
        tone=TONES[best.verdict.status] if best else "bad",
        subtitle=f"Checked on {best.trial.method}." if best else "",
    )
