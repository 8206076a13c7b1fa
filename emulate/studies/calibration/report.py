"""The plots and the page of a calibration."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from matplotlib.figure import Figure

from emulate.diagnostics.drawing import label, panels
from emulate.diagnostics.page import Page, Section
from emulate.studies.observed.figures import bin_edges, draw_pairs, fit_section, shown_inputs

if TYPE_CHECKING:
    from emulate.studies.calibration.posterior import Calibration

TRACED_CHAINS = 6


def pairs(result: "Calibration", inputs: Sequence[str] | None) -> Figure:
    """Histograms and dots, over the part of the space that the posterior covers."""
    domain, samples = result.domain, result.samples
    names = shown_inputs(domain, samples, inputs)
    return draw_pairs(domain, samples, {name: bin_edges(domain, name, samples[name]) for name in names})


def traces(result: "Calibration") -> Figure:
    """A few chains of the inputs that are furthest from converged."""
    chains, names = result.chains, result.domain.space.names
    slowest = chains.r_hat.argsort()[::-1][:3]
    figure, axes = panels(len(slowest), height=2.2)
    for ax, column in zip(axes, slowest, strict=True):
        ax.plot(chains.unit[:TRACED_CHAINS, :, column].T, linewidth=0.6)
        label(ax, names[column], "draw", "quantile of the prior")
    return figure


def page(result: "Calibration", title: str) -> Page:
    """The posterior, how well it matches, and how the chains mixed."""
    table = "Lower and upper are the ends of 90% intervals. ess is the effective number of draws."
    picture = "The posterior is blue and the prior grey. A slanted cloud means that two inputs trade off."
    sections = [
        Section("The posterior", [result.summary(), table, pairs(result, None), picture]),
        fit_section(result.misfit, result.domain.inputs.encode(result.best)),
        Section("Convergence", ["Chains that have converged cross each other often.", traces(result)]),
    ]
    return Page(title, result.conclusion, sections, tone="bad" if result.problems else "good")
