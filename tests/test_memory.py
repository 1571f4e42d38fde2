import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from histories import TASK, steps, tokens, traces, user, views, work
from openai.types.chat import ChatCompletion

from clew import ClewError, Memory


def history_of(n):
    return [TASK[0], user(f"Task number {n}."), *work(15)]


def test_threads_share_a_memory_without_mixing_or_doubling(memory, home):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: views(memory.run(2000, id=f"r{n % 4}"), history_of(n % 4)), range(8)))
    assert {id: len(steps(home, id)) for id in traces(home)} == {f"r{n}": 32 for n in range(4)}


def test_two_memories_take_turns_at_one_run(memory, home):
    history = history_of(0)
    with Memory(home) as other:
        for end in range(2, 33, 2):
            (memory if end % 4 else other).run(2000).compose(history[:end])
    assert [len(steps(home, id)) for id in traces(home)] == [32]


def test_async_code_composes_runs_side_by_side(home):
    async def main():
        async with Memory(home) as memory:
            return await asyncio.gather(*(memory.run(2000).acompose(history_of(n)) for n in range(5)))

    sent = asyncio.run(main())
    assert [view[1] for view in sent] == [history_of(n)[1] for n in range(5)]
    assert max(map(tokens, sent)) <= 2000


def test_the_sdks_own_objects_may_stand_in_a_history(memory, home):
    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "Hello."}}
    response = ChatCompletion(id="1", created=0, model="m", object="chat.completion", choices=[choice])
    run = memory.run(2000)
    run.compose(TASK)
    run.record(response)
    assert run.compose([*TASK, response.choices[0].message, user("Hi.")])[2] is response.choices[0].message
    assert len(steps(home, run.id)) == 4


def test_finishing_records_the_outcome(memory, home):
    with memory.run(2000, id="r", model="small") as run:
        run.compose(TASK)
        run.finish(success=False)
    assert (traces(home)["r"][0]["model"], traces(home)["r"][-1]["success"]) == ("small", False)


@pytest.mark.parametrize("options", [{"window": 0}, {"window": "8000"}, {"id": ""}, {"id": "a\nb"}, {"id": "x" * 201}])
def test_bad_settings_are_refused_at_once(memory, options):
    with pytest.raises(ClewError):
        memory.run(**options)


def test_importing_clew_loads_no_server_and_no_terminal_library():
    code = "from clew import Memory; import sys; print({'httpx2', 'rich', 'starlette', 'uvicorn'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"
