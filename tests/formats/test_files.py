import gzip
import json
import tempfile
from pathlib import Path

import pytest
from histories import TASK, user
from hypothesis import given
from hypothesis import strategies as st

from clew import ClewError, Memory
from clew.formats.files import read_recordings

MESSAGES = [*TASK, user("Grüße, 你好\u2028!")]
LINES = "\n".join(json.dumps(message, ensure_ascii=False) for message in MESSAGES)
fields = st.sampled_from(["role", "content", "name", "text", "type", "tool_calls", "function", "arguments", "messages"])
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8) | st.sampled_from(["user", "tool"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(fields, inner, max_size=4),
    max_leaves=12,
)


@pytest.mark.parametrize(
    "data",
    [
        json.dumps(MESSAGES, indent=2).encode(),
        json.dumps({"model": "m", "messages": MESSAGES}).encode(),
        LINES.encode(),
        f"\r\n{LINES}\r\n\r\n".replace("}\n", "}\r\n\r\n").encode("utf-8-sig"),
        LINES.encode("utf-16"),
        gzip.compress(LINES.encode(), mtime=0),
    ],
    ids=["list", "request", "lines", "windows", "utf-16", "gzip"],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, data):
    (tmp_path / "run.json").write_bytes(data)
    assert [recording.messages for recording in read_recordings(tmp_path / "run.json")] == [MESSAGES]


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (b"", "is empty"),
        (LINES.encode() + b'\n{"role": ', "line 4, column 10: not JSON"),
        (LINES.encode() + b"\n\n5", "line 5: expected a message"),
        (b'["caf\xe9"]', "byte 5: not Unicode"),
        (gzip.compress(LINES.encode(), mtime=0)[:30], "cannot read"),
        (b"[" * 100_000, "nested too deeply"),
    ],
    ids=["empty", "torn", "number", "latin-1", "half a gzip", "deep"],
)
def test_a_bad_file_is_refused_by_place(tmp_path, data, complaint):
    (tmp_path / "run.json").write_bytes(data)
    with pytest.raises(ClewError, match=complaint):
        read_recordings(tmp_path / "run.json")


@given(
    st.lists(st.builds(dict.__or__, st.just({"role": "user"}), st.dictionaries(fields, values)) | values, max_size=3)
)
def test_any_json_is_either_passed_through_or_refused_clearly(rows):
    with tempfile.TemporaryDirectory() as home, Memory(home) as memory:
        file = Path(home) / "run.jsonl"
        file.write_text("\n".join(map(json.dumps, rows)))
        try:
            for recording in read_recordings(file):
                assert memory.run(100_000).compose(recording.messages) == recording.messages
        except ClewError as error:
            assert "\n" not in str(error)
