import gzip
import json
import tracemalloc

import pytest
from histories import TASK, agent, user

from clew import ClewError
from clew.formats.transcripts.files import read_recordings

MESSAGES = [*TASK, user("Grüße, 你好\u2028!")]
LINES = "\n".join(json.dumps(message, ensure_ascii=False) for message in MESSAGES)


@pytest.fixture
def load(tmp_path):
    def load(data, name="run.json"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(data)
        complaints = []
        return list(read_recordings(tmp_path / name, complaints.append)), complaints

    return load


@pytest.mark.parametrize(
    "data",
    [
        json.dumps(MESSAGES, indent=2).encode(),
        ("[\n" + LINES.replace("}\n", "},\n") + "\n]").encode(),
        json.dumps({"model": "m", "messages": MESSAGES}).encode(),
        json.dumps([{"messages": MESSAGES}]).encode(),
        LINES.encode(),
        "\n".join(json.dumps(message, indent=1) for message in MESSAGES).encode(),
        f"\r\n{LINES}\r\n\r\n".replace("}\n", "}\r\n\r\n").encode("utf-8-sig"),
        LINES.encode("utf-16"),
        gzip.compress(LINES.encode("utf-16-le"), mtime=0),
    ],
    ids=["list", "list by lines", "request", "runs", "lines", "jq", "windows", "utf-16", "gzip"],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(load, data):
    [recording], complaints = load(data)
    assert (recording.messages, complaints) == (MESSAGES, [])


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (LINES + '\n{"role": ', "run.json, line 4, column 9: not JSON"),
        ('ole": "user"}\n' + LINES, "line 1, column 1: not JSON"),
        (LINES.replace("\n", '\n{"role": "us\n', 1), "line 2, column 10: not JSON"),
        (LINES + "\n\n5", "line 5: expected a message"),
        (LINES + '\n{"text": "hi"}', 'line 4: expected a message with a "role"'),
        (LINES + "\n" + "[" * 100_000, "line 4: nested too deeply"),
        (json.dumps([*MESSAGES, 5]), 'line 1: message 4 has no "role"'),
    ],
    ids=["last", "first", "middle", "number", "no role", "deep", "in a list"],
)
def test_a_broken_line_is_reported_by_place_and_the_rest_is_kept(load, data, complaint):
    [recording], [said] = load(data.encode())
    assert recording.messages == MESSAGES
    assert complaint in said


def test_an_atif_step_from_an_unknown_source_is_reported_and_kept(load):
    trajectory = {"schema_version": "ATIF-v1.8", "steps": [{"source": "robot", "message": "Beep."}]}
    [recording], [said] = load(json.dumps(trajectory).encode())
    assert (recording.messages[0]["content"], '"source" of step 1' in said) == ("Beep.", True)


def test_bytes_of_another_encoding_are_reported_and_their_line_is_kept(load):
    [recording], [said] = load(b'{"role": "user", "content": "caf\xe9\xe0\xff"}')
    assert recording.messages[0]["content"].startswith("caf")
    assert "line 1: some bytes are not Unicode" in said


def test_a_gzip_that_stops_short_keeps_its_whole_lines(load):
    lines = "".join(json.dumps(user(f"ask {n**9}")) + "\n" for n in range(2000))
    [recording], [said] = load(gzip.compress(lines.encode())[:-200])
    assert len(recording.messages) > 1500
    assert "cannot read from here on" in said


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (b" \n", "is empty"),
        (b'{"name": "app"}', "no transcript"),
        (json.dumps(MESSAGES, indent=1).encode()[:60], "line 4, column 14: not JSON"),
        (b'{"sessionId": "s", "projectHash": "p"}', "holds no messages"),
    ],
)
def test_a_file_with_nothing_to_keep_is_refused_clearly(load, data, complaint):
    with pytest.raises(ClewError, match=complaint):
        load(data)


def test_a_run_with_no_id_keeps_its_name_as_the_file_grows_moves_and_is_zipped(load):
    [short], _ = load(json.dumps(TASK).encode(), "a/my chat.json")
    [long], _ = load(gzip.compress(json.dumps([*TASK, agent("On it.")]).encode()), "b/my chat.json.gz")
    [other], _ = load(json.dumps([user("Something else.")]).encode(), "c/my chat.json")
    assert short.id == long.id != other.id
    assert short.id.startswith("my-chat-")


def test_a_file_of_many_runs_is_not_held_whole(tmp_path):
    (tmp_path / "runs.jsonl").write_text((json.dumps({"messages": [user("x" * 20_000)]}) + "\n") * 200)
    tracemalloc.start()
    count = sum(1 for _ in read_recordings(tmp_path / "runs.jsonl"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (count, peak < 1_000_000) == (200, True)
