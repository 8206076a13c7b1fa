"""Models identified from recorded series."""

from importlib import import_module
from typing import Any

_HOMES = {
    "NFIR": "autoregressive",
    "NARX": "autoregressive",
    "NARMAX": "autoregressive",
    "NOE": "output_error",
    "BoxJenkins": "output_error",
    "StateSpace": "state_space",
    "TemporalGP": "temporal",
    "SpatioTemporalGP": "spatiotemporal",
    "LatentForce": "latent_force",
}

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"emulate.systems.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'emulate.systems' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
