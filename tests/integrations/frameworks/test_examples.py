import runpy
from pathlib import Path

import pytest
from standin import StandIn, calling


@pytest.mark.parametrize("framework", ["pydantic_ai", "langchain", "langgraph", "openai_agents"])
def test_an_example_reads_a_file_too_long_for_its_window(framework, tmp_path, monkeypatch, capsys, memory):
    (tmp_path / "log.txt").write_text("\n".join(f"Row {number} was loaded." for number in range(3000)))
    replies = [calling("", "read", {"call_1": {"name": "log.txt"}}), {"role": "assistant", "content": "No herons."}]
    with StandIn(8000) as provider:
        provider.script = lambda _: replies.pop(0)
        monkeypatch.chdir(tmp_path)
        monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
        monkeypatch.setenv("OPENAI_API_KEY", "dummy")
        monkeypatch.setattr("sys.argv", ["example", "m", "What is in the log?"])
        runpy.run_path(str(Path(__file__).parents[3] / f"examples/with_{framework}.py"))
    assert not provider.refusals
    assert "Row 0 was" in provider.chats[-1].text
    assert capsys.readouterr().out == "No herons.\n"
    assert memory.recall("herons")[0].text == "No herons."
