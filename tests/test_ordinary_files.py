"""Files as people save them: benchmarks/file_variants.py, and the two readers that it rests on."""

import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from clew.decoding import decoded
from clew.library.entry import read_entry
from clew.times import read_time

sys.path.append(str(Path(__file__).parents[1] / "benchmarks"))
import file_variants

SPELLINGS = ("%Y/%m/%d %H:%M:%S", "%d.%m.%Y %H:%M:%S", "%A, %B %d, %Y at %I:%M:%S %p", "%d-%b-%Y %H:%M:%S")
QUICK = [kind for kind in file_variants.KINDS if kind.name not in ("entry", "imported note")]  # these build indexes


@pytest.mark.parametrize("kind", QUICK, ids=lambda kind: kind.name)
def test_a_file_reads_the_same_however_it_was_saved(kind, tmp_path):
    assert [(name, fault) for name, fault in file_variants.faults(kind, tmp_path) if fault] == []


@given(st.text(), st.sampled_from(["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]), st.booleans())
def test_text_is_read_from_any_unicode_encoding_and_can_be_written_back(text, encoding, marked):
    if not marked and encoding != "utf-8":  # only its look tells the encoding, so it must look like text
        text = "A title\n" + "".join(filter(str.isprintable, text))
    found = decoded(data := ("\ufeff" * marked + f"# {text}").encode(encoding))
    assert (found.text, found.mark + found.text.encode(found.encoding)) == (f"# {text}", data)


@pytest.mark.parametrize(
    "data", ["Привет, мир".encode("cp1251"), "規則です".encode("cp932"), "Café ".encode() + b"\xff"]
)
def test_another_script_or_damaged_utf8_does_not_pass_for_western_text(data):
    assert decoded(data).lossy


@given(st.datetimes(datetime(1980, 1, 1), datetime(2200, 1, 1)), st.sampled_from(SPELLINGS))
def test_a_time_is_read_from_any_spelling(time, spelling):
    time = time.replace(microsecond=0)
    assert read_time(time.strftime(spelling)) == time
    assert read_time(int(time.replace(tzinfo=UTC).timestamp()) * 1000) == time.replace(tzinfo=UTC)


@pytest.mark.parametrize(
    ("date", "day"), [("25/12/2026", "2026-12-25"), ("12/25/2026", "2026-12-25"), ("1/2/2026", "")]
)
def test_a_date_with_slashes_is_read_only_if_day_and_month_can_be_told_apart(date, day):
    entry = read_entry("a/b/c.md", f"---\ncreated: {date}\n---\nText.".encode(), private=False)
    assert (entry.created[:10], "day from month" in entry.problem) == (day, not day)
