"""`emulate fit`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import emulate as em
from emulate.cli.options import (
    Groups,
    Json,
    Report,
    RunFiles,
    Seed,
    check_output,
    split_groups,
    split_names,
    split_settings,
)
from emulate.cli.printing import print_result
from emulate.cli.validate import write_report
from emulate.errors import InputError

if TYPE_CHECKING:
    from emulate.strategies.contract import Strategy


def fit(
    files: RunFiles,
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL", help="The model file to write.")],
    strategy: Annotated[
        str,
        Option(
            metavar="NAME",
            help="stack, pca, separable, independent, lmc, convolution, outputs-as-inputs or dynamic.",
        ),
    ] = "stack",
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="NAME=VALUE", help="A strategy's option: components=10, gp.kernel=matern32."),
    ] = None,
    transform: Annotated[
        list[str] | None, Option(metavar="[NAME=]KIND", help="log, sqrt or logit, for one variable or all.")
    ] = None,
    bounds: Annotated[
        list[str] | None, Option(metavar="[NAME=]LOW:HIGH", help="Limits of an output, as in lai=0: or 0:1.")
    ] = None,
    categorical: Annotated[
        list[str] | None, Option(metavar="NAMES", help="Inputs whose numbers are categories.")
    ] = None,
    groups: Groups = None,
    report: Report = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Fit an emulator to a simulator's runs, and save it.

    With --report it is also cross-validated.

    \b
    emulate fit runs/ --design design.csv -o model.nc
    emulate fit "out_*.nc" -d design.xlsx -v gpp --bounds 0: -o gpp.nc
    """
    check_output(output, *files.paths)
    check_output(report, output, *files.paths)
    limits = {name: _limits(text) for name, text in split_settings(bounds, "--bounds").items()}
    emulator = em.Emulator(
        _strategy(strategy, split_settings(settings, "--set")),
        seed,
        transform=_by_variable(split_settings(transform, "--transform"), "--transform"),
        bounds=_by_variable(limits, "--bounds"),
        categorical=split_names(categorical),
    )
    runs = files.open(also=groups)
    x, related = split_groups(runs, groups)
    emulator.fit(x, runs.outputs, dim=runs.dim, groups=related).save(output)
    text = f"{emulator}\nWrote {output}."
    data = {"model": output, **emulator.summary(), "problems": [one._asdict() for one in runs.problems]}
    if report is not None:
        check = emulator.validate()
        text += f"\n\n{check}\n{write_report(check, report, output, runs.problems)}"
        data |= {"validation": check.to_dict(), "report": report}
    print_result(text, data, as_json)


def _strategy(name: str, settings: dict[str | None, str]) -> "Strategy":
    from emulate.strategies.names import resolve

    strategy = resolve(name)
    if None in settings:
        raise InputError(f"--set {settings[None]} names no option. Write NAME=VALUE.")
    if "gp" in (options := strategy.get_params()) and options["gp"] is None and settings:
        strategy.set_params(gp=em.GP())
    return strategy.set_params(
        **{str(key).replace(".", "__"): _value(text) for key, text in settings.items()}
    )


def _value(text: str) -> Any:
    """A number, true, false or none, or else the text itself."""
    try:
        return json.loads(text.lower().replace("none", "null"))
    except ValueError:
        return text


def _limits(text: str) -> tuple[float | None, float | None]:
    try:
        low, high = (float(end) if end.strip() else None for end in text.split(":"))
    except ValueError:
        raise InputError(
            f"--bounds {text} is not LOW:HIGH. Write, for example, 0:1, or 0: for at least 0."
        ) from None
    return low, high


def _by_variable(settings: dict[str | None, Any], option: str) -> Any:
    """One setting for all variables, or one for each of some."""
    if None in settings and len(settings) > 1:
        raise InputError(
            f"{option} is given both for all variables and by name. Name the variable each time."
        )
    return settings.get(None, settings or None)
