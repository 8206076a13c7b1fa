"""Running a simulator over a design, and keeping its results."""


def __getattr__(name):  # type: ignore[no-untyped-def]
    from importlib import import_module

    if not name[0].isupper() and name not in (
        "run",
        "read_table",
        "open_ensemble",
        "checked_design",
        "name_of",
        "runner_for",
    ):
        raise AttributeError(name)
    return getattr(import_module("emulate.ensembles.running.runner"), name)
