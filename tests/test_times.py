import time
from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from clew.times import period_in

TODAY = date(2025, 3, 12)  # a Wednesday


@pytest.mark.parametrize(
    ("text", "first", "after"),
    [
        ("on 2024-05-08", "2024-05-08", "2024-05-09"),
        ("the 8th of May, 2023", "2023-05-08", "2023-05-09"),
        ("May 8", "2024-05-08", "2024-05-09"),
        ("Dec 2023", "2023-12-01", "2024-01-01"),
        ("in February", "2025-02-01", "2025-03-01"),
        ("during 2022", "2022-01-01", "2023-01-01"),
        ("我在2024年5月8日说", "2024-05-08", "2024-05-09"),
        ("yesterday", "2025-03-11", "2025-03-12"),
        ("on Wednesday", "2025-03-05", "2025-03-06"),
        ("last week", "2025-03-03", "2025-03-10"),
        ("two days ago", "2025-03-10", "2025-03-11"),
    ],
)
def test_dates_are_understood(text, first, after):
    assert [str(date.fromtimestamp(second)) for second in period_in(text, TODAY, TODAY)[:2]] == [first, after]


@pytest.mark.parametrize("text", ["we may march on", "port 2024", "31 June", "version 2024-99"])
def test_what_is_no_date_is_left_alone(text):
    assert period_in(text, TODAY, TODAY) is None


@given(st.lists(st.sampled_from(["in", "may", "feb", "29", "0", "999", "1900", "2024-02", "years", "ago", "last"])))
def test_any_words_give_a_real_period_or_none(words):
    period = period_in(" ".join(words), TODAY, TODAY)
    assert period is None or period.start < period.end


@pytest.mark.skipif(not hasattr(time, "tzset"), reason="the zone cannot be changed")
@pytest.mark.parametrize(("zone", "when"), [("WEST+8", "0001-01-01T00:00:00Z"), ("EAST-9", "9999-12-31T23:59:59Z")])
def test_a_time_at_the_calendars_end_is_recalled_in_any_zone(memory, home, zone, when):
    memory.add_run([{"role": "user", "content": "Staging uses port 5433.", "timestamp": when}], id="r")
    (home / "library").mkdir()
    (home / "library/port.md").write_text(f"---\ndate: {when}\n---\nStaging uses port 5433.\n")
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TZ", zone)
            time.tzset()
            hits = memory.recall("staging port")
    finally:
        time.tzset()
    assert {hit.ref: hit.time[:10] for hit in hits} == {"r:1": when[:10], "port.md": when[:10]}
