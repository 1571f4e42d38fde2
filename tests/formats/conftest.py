import json

import pytest

from clew.formats.transcripts.files import read_recordings


@pytest.fixture
def read(tmp_path):
    """Write the records as JSON Lines, and read the runs in them. Nothing may be complained of."""

    def read(*records):
        (tmp_path / "run.jsonl").write_text("\n".join(map(json.dumps, records)))
        return list(read_recordings(tmp_path / "run.jsonl", pytest.fail))

    return read


@pytest.fixture
def outline():
    """Each message in a line: `role: text`, then any calls; a result names its call."""

    def line(message):
        calls = [
            f"{c['id']}={c['function']['name']}{c['function']['arguments']}" for c in message.get("tool_calls", [])
        ]
        thought = f"({message['reasoning_content']})" if "reasoning_content" in message else ""
        pieces = [thought, str(message["content"]), *calls]
        return " ".join([f"{message.get('tool_call_id', message['role'])}:", *filter(None, pieces)])

    return lambda recording: list(map(line, recording.messages))
