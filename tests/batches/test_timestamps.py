from datetime import datetime

import pytest

from teaapp.batches.timestamps import parse_timestamp
from teaapp.i18n.messages import UserError


@pytest.mark.parametrize("text", ["2026-05-04T21:30", "2026/5/4 21:30", " 2026.5.4 9:30 PM"])
def test_year_first_timestamps_are_parsed(text):
    assert parse_timestamp(text) == datetime(2026, 5, 4, 21, 30)


@pytest.mark.parametrize("text", ["5/4/2026 21:30", "21:30", "", "2026-02-30", "46146.9"])
def test_ambiguous_or_invalid_timestamps_are_rejected(text):
    with pytest.raises(UserError, match="not a time"):
        parse_timestamp(text)
