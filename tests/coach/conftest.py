import itertools

import pytest
from histories import block, call, user


class Agent:
    """One run, whose calls are checked and whose results are given."""

    def __init__(self, run, task):
        self.run, self.history = run, [user(task)]
        self.view = run.compose(self.history)

    @property
    def told(self):
        """What came with the latest request's newest step."""
        return block(self.view[-1:], "note")

    def check(self, command=None, tool="bash", **arguments):
        warning = self.run.check(self._call(command, tool, arguments))
        return warning and warning.text

    def do(self, command=None, output="", code=0, tool="bash", **arguments):
        made = self._call(command, tool, arguments)
        result = f"Exit code {code}\n{output}" if code else output
        self.history += [
            {"role": "assistant", "content": "", "tool_calls": [made]},
            {"role": "tool", "tool_call_id": made["id"], "content": result},
        ]
        self.view = self.run.compose(self.history)
        return self

    def hear(self, words):
        self.history += [{"role": "assistant", "content": "That failed."}, user(words)]
        self.view = self.run.compose(self.history)
        return self

    def _call(self, command, tool, arguments):
        return call(f"call_{len(self.history)}", tool, **({"command": command} if command else {}), **arguments)


@pytest.fixture
def start(memory):
    numbers = itertools.count(1)

    def start(task="", memory=memory, **options):
        number = next(numbers)
        return Agent(memory.run(id=f"r{number}", **{"archive": True} | options), f"Task {number}. {task}")

    return start


@pytest.fixture
def stumble(start):
    """A run in `shop` that finds no pytest, and then the project's own runner."""

    def stumble(**options):
        agent = start(**options).do("cat shop/cart.py", "class Cart: ...")
        agent.do("pytest shop/test_cart.py", "bash: line 1: pytest: command not found", 127)
        return agent.do("bin/check shop/test_cart.py", "3 passed")

    return stumble
