"""Whatever JSON a file holds, it gives runs that can be stored and exported, or a clear refusal."""

import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from transcript_samples import SAMPLES

from clew import ClewError
from clew.formats.messages import read_message
from clew.formats.source import Source
from clew.formats.transcripts.files import id_beside, read_recordings
from clew.store.refs import checked_id


def places(value):
    """Each container in the value, with each of its keys."""
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else []:
        yield value, key
        yield from places(value[key])


words = st.sampled_from(sorted({"clew", *(key for _, key in places(list(SAMPLES.values())) if isinstance(key, str))}))
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8) | words | st.just("tool"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=4),
    max_leaves=8,
)


def check(records):
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "run.jsonl"
        file.write_text("\n".join(map(json.dumps, records)))
        try:
            for recording in read_recordings(file, lambda _: None):
                steps = [read_message(message).step for message in recording.messages]
                assert id_beside(recording, steps) == checked_id(recording.id)
        except ClewError as error:
            assert "\n" not in str(error)


@given(st.lists(values, max_size=3))
def test_any_json_gives_runs_or_a_refusal(records):
    check(records)


@pytest.mark.parametrize("format", SAMPLES)
@given(st.lists(st.tuples(st.integers(0, 999), words, values), min_size=1, max_size=4))
def test_a_transcript_with_any_values_in_any_places_gives_runs_or_a_refusal(format, changes):
    records = json.loads(json.dumps(SAMPLES[format]))
    for at, word, value in changes:
        found = list(places(records))
        holder, key = found[at % len(found)]
        holder[word if isinstance(holder, dict) and at % 3 == 0 else key] = json.loads(json.dumps(value))
    check(records)


@pytest.mark.parametrize("indent", [None, 1])
def test_one_value_over_the_limit_is_refused_and_as_much_in_lines_is_not(tmp_path, indent):
    messages = [{"role": role, "content": f"{role} says hello"} for role in ("user", "assistant") * 5]
    (tmp_path / "one.json").write_text(json.dumps(messages, indent=indent))
    (tmp_path / "lines.jsonl").write_text("\n".join(map(json.dumps, messages)))
    with pytest.raises(ClewError, match="over 200 characters"):
        list(Source(tmp_path / "one.json", pytest.fail, limit=200))
    assert list(Source(tmp_path / "lines.jsonl", pytest.fail, limit=200)) == messages
