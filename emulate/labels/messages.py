"""Phrases shared by the messages about labelled data."""

from collections.abc import Iterable, Mapping
from textwrap import TextWrapper
from typing import Any


def listing(items: Iterable[Any], most: int = 8, *, quoted: bool = True) -> str:
    """The first few items, with text in quotes, and how many more there are."""
    texts = [repr(str(item)) if quoted and isinstance(item, str) else str(item) for item in items]
    more = f" and {len(texts) - most} more" if len(texts) > most else ""
    return (", ".join(texts[:most]) or "none") + more


def plainly(value: Any) -> str:
    """A value of a summary, without brackets, quotes or idle digits."""
    if isinstance(value, Mapping):
        return listing((f"{name} {plainly(item)}" for name, item in value.items()), quoted=False)
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def outline(heading: str, details: Iterable[str]) -> str:
    """A heading with indented paragraphs."""
    wrapper = TextWrapper(100, initial_indent="  ", subsequent_indent="    ", break_on_hyphens=False)
    return "\n".join([heading, *map(wrapper.fill, details)])
