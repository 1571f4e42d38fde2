import json

from hypothesis import given, settings
from hypothesis import strategies as st

from clew import Memory
from clew.ledger.calls import read_call
from clew.ledger.results import printed
from clew.store.step import Call


def report(number, code, output):
    fields = {"chunk_id": str(number), "wall_time_seconds": number / 7, "exit_code": code, "output": output}
    return f"Script completed\nWall time 0.{number} seconds\nOutput:\n\n{json.dumps(fields)}"


@settings(derandomize=True, database=None, deadline=None)
@given(st.text())
def test_a_command_and_its_output_are_read_whatever_they_hold(words):
    script = f"text(await tools.exec_command({{cmd: {json.dumps(words)}}}))"
    assert read_call(Call("c", "exec", script)).arguments == [("cmd", words)]
    assert printed(report(1, 3, words)) == f"Exit code 3\n{words}"


def test_a_patch_in_a_script_changes_its_file():
    patch = json.dumps("*** Begin Patch\n*** Update File: notes.txt\n@@\n-a\n+b\n*** End Patch")
    assert read_call(Call("c", "exec", f"text(await tools.apply_patch({patch}))")).edits == ("notes.txt",)


def test_the_coach_sees_a_script_fail_again_and_again(tmp_path):
    history, shown = [{"role": "user", "content": "Export the orders."}], ""
    script = 'text(await tools.exec_command({"cmd": "sh export.sh"}))'
    with Memory(tmp_path) as memory:
        run = memory.run(8000)
        for i in range(4):
            history.append({"type": "custom_tool_call", "call_id": f"c{i}", "name": "exec", "input": script})
            history.append({"role": "developer", "content": f"Server {i} has connected."})
            history.append({"type": "custom_tool_call_output", "call_id": f"c{i}", "output": report(i, 3, "no table")})
            shown = json.dumps(run.compose(history))
    assert "exec: sh export.sh" in shown
