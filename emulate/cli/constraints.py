"""Constraints on a prediction, from options."""

from dataclasses import dataclass
from typing import Annotated, Any

from typer import Option

import emulate as em
from emulate.cli.options import split_limits, split_names

SERIES = "NAME[:DIM]"


@dataclass(frozen=True)
class Constraining:
    """What is known of every run's outputs."""

    bounds: Annotated[
        list[str] | None, Option(metavar="[NAMES=]LOW:HIGH", help="Keep outputs within limits, as in lai=0:.")
    ] = None
    total: Annotated[
        list[str] | None,
        Option("--sum", metavar="[NAMES=]LOW:HIGH", help="Keep the sum of all their values within limits."),
    ] = None
    rising: Annotated[
        list[str] | None, Option(metavar=SERIES, help="An output that never falls, in time or along DIM.")
    ] = None
    falling: Annotated[list[str] | None, Option(metavar=SERIES, help="An output that never rises.")] = None
    clip: Annotated[
        bool, Option("--clip", help="For outputs that rest on their limits: move draws onto them.")
    ] = False

    def constraints(self) -> list[Any] | None:
        """The options as `predict` takes them."""
        found: list[Any] = []
        for names, limits in split_limits(self.bounds, "--bounds").items():
            found.append(em.Bounds(split_names([names or ""]), *limits, clip=self.clip))
        for names, limits in split_limits(self.total, "--sum").items():
            found.append(em.Sum(split_names([names or ""]), *limits))
        for decreasing, series in ((False, self.rising), (True, self.falling)):
            for names, _, dim in (text.partition(":") for text in series or ()):
                found.append(
                    em.Monotone(split_names([names]), dim or None, decreasing=decreasing, clip=self.clip)
                )
        return found or None
