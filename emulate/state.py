"""The register of classes that a model file may hold.

A file names kinds, never modules, so loading one can only build the dataclasses registered here.
"""

from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T", bound=type)

CLASSES: dict[str, type] = {}
KINDS: dict[type, str] = {}


def storable(kind: str) -> Callable[[T], T]:
    """Let a dataclass be saved, field by field, under the lasting name `kind`.

    Fields may hold None, numbers, text, arrays (dense or sparse), pandas and xarray objects, other
    storable objects, and lists, tuples and dicts of these. The kind and the field names are part of
    the file format.
    """

    def register(cls: T) -> T:
        CLASSES[kind] = cls
        KINDS[cls] = kind
        return cls

    return register
