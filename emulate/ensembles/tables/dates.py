"""Dates as people and spreadsheets write them."""

import re
from collections.abc import Iterable

import pandas as pd

DATE = re.compile(r"\d{1,4}([-/. ])(\d\d?|[A-Za-z]{3,9})\1\d{2,4}\b")
_DAYS = ("%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y", "%d %b %Y", "%d-%b-%Y", "%b %d, %Y")
FORMATS = (*_DAYS, *(f"{day} {clock}" for day in _DAYS for clock in ("%H:%M", "%H:%M:%S")))


def dates_if_any(labels: pd.Index) -> pd.Index:
    """Text as dates, if all of it can be read so in one way only. 01/02/2024 alone stays text."""
    if not len(labels) or not pd.api.types.is_string_dtype(labels):
        return labels
    if not (dates := pd.to_datetime(labels, format="ISO8601", errors="coerce")).hasnans:
        return dates
    fitting = [
        form for form in FORMATS if not pd.to_datetime(labels[:1], format=form, errors="coerce").hasnans
    ]
    readings = [pd.to_datetime(labels, format=form, errors="coerce") for form in fitting]
    readings = [dates for dates in readings if not dates.hasnans]
    return readings[0] if readings and all(map(readings[0].equals, readings)) else labels


def holds_dates(values: Iterable[object]) -> bool:
    """Whether every value is a date, in whichever order of day and month."""
    return all(DATE.match(str(value)) for value in values)
