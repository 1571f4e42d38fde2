import runpy
from pathlib import Path

import pytest
from standin import StandIn

EXAMPLE = Path(__file__).parents[3] / "examples/research_agent.py"
QUESTION = "Which bird nests on the lighthouse?"


@pytest.fixture
def research(tmp_path, monkeypatch, capsys):
    """Runs the example as a program, with a scripted model; returns the requests and what was printed."""
    (folder := tmp_path / "documents").mkdir()
    for number in range(70):
        (folder / f"{number}.md").write_text(f"Survey {number} counted {number * 7} of a common bird by the marsh.")
    (folder / "coast.txt").write_text(
        "A fulmar nests on the lighthouse. " + "The coast is long. " * 40 + "Tides run high."
    )

    def run(script, *options, window=1500):
        with StandIn(window) as provider:
            provider.script = lambda request: {"role": "assistant", "content": script(len(provider.chats))}
            monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
            monkeypatch.setattr("sys.argv", ["agent", str(folder), QUESTION, "--model", "m", *options])
            runpy.run_path(str(EXAMPLE), run_name="__main__")
        return provider.chats, capsys.readouterr().out

    return run


def test_a_model_that_gives_no_command_reads_on_and_is_reminded_of_the_first_passage(research):
    requests, _ = research(lambda _: "Hm.", "--window", "1500", "--turns", "60")
    assert [request.status for request in requests] == [200] * 62
    assert "fulmar" in requests[1].messages[-1]["content"]
    assert "<clew-ledger>" in str(requests[-1].messages)
    assert "fulmar" in requests[-1].messages[-1]["content"]


def test_a_model_steers_and_stops(research):
    replies = ['SEARCH "survey" (42)', "Not it.\n**SEARCH** fulmar", "MORE", "DONE", "A fulmar."]
    requests, printed = research(lambda turn: replies[turn - 1])
    shown = [request.messages[-1]["content"] for request in requests]
    assert ["Survey 42" in shown[1], "fulmar" in shown[2], "Tides" in shown[3]] == [True] * 3
    assert "\nA fulmar.\n" in printed


def test_a_window_that_was_overstated_is_learnt(research):
    requests, _ = research(lambda _: "Hm.", "--window", "9000", "--turns", "50", window=1200)
    assert [request.status for request in requests].count(400) == 1
