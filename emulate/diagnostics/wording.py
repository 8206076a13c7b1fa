"""Numbers, names and labels in running text."""

from collections.abc import Sequence
from typing import Any

import numpy as np

MOST_NAMED = 5


def counted(number: int, noun: str) -> str:
    """A number with its noun."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def in_words(names: Sequence[Any]) -> str:
    """The first few of many names."""
    words = [str(name) for name in names[:MOST_NAMED]]
    if len(names) > MOST_NAMED:
        words.append(f"{len(names) - MOST_NAMED} more")
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def place(dim: Any, label: Any) -> str:
    """Such as "lat 10" or "time 2001-03-01", without idle digits."""
    text = f"{label:g}" if isinstance(label, float | np.floating) else str(label).removesuffix(" 00:00:00")
    return f"{dim} {text}"


def as_lines(notes: Any) -> list[str]:
    """One line of the user's, or several."""
    return [notes] if isinstance(notes, str) else list(map(str, notes))
