"""Parsing, validating and formatting timestamps. Stored timestamps are naive UTC."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import dateutil.parser

from teaapp.i18n.messages import UserError
from teaapp.storage.repositories.batches import Batch
from teaapp.storage.schema import get_utc_now

MAX_CLOCK_SKEW = timedelta(minutes=10)  # between a phone's clock and this one
MIN_TIMESTAMP = datetime(1990, 1, 1)


def parse_timestamp(text: str) -> datetime:
    """Parse a year-first timestamp, such as a spreadsheet's 2026/5/4 21:30. 5/4 is ambiguous."""
    with suppress(ValueError, OverflowError):
        if re.match(r"\d{4}([-/.])\d\d?\1\d\d?\b|\d{4}-\d\d-\d\dT", text.strip()):
            return dateutil.parser.parse(text, yearfirst=True)
    raise UserError("%(time)s is not a time such as 2026-05-04 21:30.", time=text or "-")


def normalize_timestamp(time: datetime | None) -> datetime:
    """Convert `time` to naive UTC, and reject one in the future. None means now."""
    if time is None:
        return get_utc_now()
    if (
        not MIN_TIMESTAMP.year <= time.year <= get_utc_now().year + 1
        or (utc := _to_naive_utc(time)) > get_utc_now() + MAX_CLOCK_SKEW
    ):
        raise UserError(
            "That time has not come yet, or is long past. Check the date and the clock."
        )
    return min(utc, get_utc_now())


def format_local_time(batch: Batch, time: datetime) -> str:
    """Format the naive UTC `time` in the batch's time zone, to the minute."""
    return f"{batch.to_local_time(time):%Y-%m-%d %H:%M}"


def _to_naive_utc(time: datetime) -> datetime:
    return time.astimezone(UTC).replace(tzinfo=None)
