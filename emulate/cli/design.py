"""`emulate design`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import emulate as em
from emulate.cli.options import Decimal, Json, Seed, Sheet, check_output, load_emulator
from emulate.cli.printing import print_result
from emulate.errors import InputError


def design(
    space: Annotated[
        Path,
        Argument(metavar="SPACE", help="The inputs: a TOML or JSON file, or a table of name, low, high."),
    ],
    runs: Annotated[int, Option("--runs", "-n", min=1, metavar="N", help="How many new runs.")],
    output: Annotated[Path, Option("--output", "-o", metavar="TABLE", help="A .csv, .tsv or .xlsx file.")],
    method: Annotated[str, Option(metavar="NAME", help="lhs (Latin hypercube) or sobol.")] = "lhs",
    extend: Annotated[
        Path | None, Option(metavar="TABLE", help="An earlier design, whose rows come first.")
    ] = None,
    emulator: Annotated[
        Path | None, Option(metavar="MODEL", help="Put the new runs where this emulator is least certain.")
    ] = None,
    seed: Seed = 0,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace a different design.")] = False,
    decimal: Decimal = None,
    sheet: Sheet = None,
    as_json: Json = False,
) -> None:
    """Choose the inputs of new runs."""
    from emulate.ensembles.files.writing import write_table
    from emulate.ensembles.planning.spacefile import read_space
    from emulate.ensembles.running.store import design_difference

    check_output(output, space, emulator)
    inputs = read_space(space, decimal=decimal, sheet=sheet)
    earlier = None if extend is None else em.read_table(extend, keep=inputs.names, decimal=decimal)
    model = None if emulator is None else load_emulator(emulator)
    table = em.design(inputs, runs, seed=seed, method=method, extend=earlier, emulator=model)
    if output.exists() and not overwrite:
        # It may be the only record of what some costly runs were given.
        replaced = em.read_table(output, keep=inputs.names, decimal=decimal)
        if difference := design_difference(replaced, table):
            raise InputError(
                f"{output} holds another design: {difference}. Choose another name, or --overwrite."
            )
    write_table(table, output)
    text = f"Wrote {len(table)} runs to {output}, with the inputs {', '.join(table.columns)}."
    print_result(text, {"output": output, "runs": len(table), "inputs": table.columns}, as_json)
