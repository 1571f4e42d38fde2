"""A run that another process holds delays its own requests, and no others."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx2
from histories import agent, user
from standin import StandIn

from clew.integrations.proxy.app import Proxy, ProxyServer
from clew.store.store import find_store
from clew.window.policy import load_policy

WAITING = 48  # more than any pool of threads that is sized by the processors
SECONDS = 20  # less than a request waits for a run
OPENING = [user("Find out why the importer is slow."), agent("It reads each row twice.")]


def test_the_proxy_answers_others_while_many_replies_and_requests_wait_for_one_run(memory):
    arrived, held = threading.Barrier(WAITING + 1, timeout=SECONDS), threading.Event()

    def reply(request):
        if "Go on." in request.text and not held.is_set():
            arrived.wait()
            held.wait(SECONDS)
        return agent("Done.")

    with ExitStack() as stack, ThreadPoolExecutor(2 * WAITING) as pool:
        (provider := stack.enter_context(StandIn())).script = reply
        server = ProxyServer(Proxy(memory, provider.url, 8000, load_policy("ranked")), 0)
        stack.enter_context(server.in_background())
        client = httpx2.Client(trust_env=False, timeout=SECONDS, limits=httpx2.Limits(max_connections=None))
        stack.enter_context(client)

        def chat(run, *messages):
            body = {"model": "m", "messages": messages}
            return client.post(f"{server.url}/chat/completions", json=body, headers={"x-clew-run": run})

        waiting = [pool.submit(chat, "held", *OPENING, user("Go on.")) for _ in range(WAITING)]
        arrived.wait()
        with find_store().locks.hold("held"):
            held.set()
            waiting += [pool.submit(chat, "held", *OPENING, user("Go on.")) for _ in range(WAITING)]
            for turn in range(3):
                assert chat(f"free{turn}", user("Another task.")).headers["x-clew-run"] == f"free{turn}"
            assert not any(request.done() for request in waiting)
        assert all(request.result().is_success for request in waiting)


def test_async_calls_that_wait_for_a_run_leave_the_hosts_threads_and_the_run_itself_free_to_read(memory):
    memory.run(8000, id="held", archive=True).compose(OPENING[:1])

    async def host():
        with find_store().locks.hold("held"):
            runs = [memory.run(8000, id="held", archive=True) for _ in range(WAITING)]
            waiting = [asyncio.ensure_future(run.acompose([*OPENING, user("Go on.")])) for run in runs]
            await asyncio.sleep(0)
            async with asyncio.timeout(SECONDS):
                await asyncio.to_thread(int)
                await memory.run(8000, id="free", archive=True).acompose([user("Another task.")])
                await asyncio.to_thread(memory.run(8000, archive=True).compose, [user("Please open held:1")])
            assert not any(call.done() for call in waiting)
        await asyncio.gather(*waiting)

    asyncio.run(host())
