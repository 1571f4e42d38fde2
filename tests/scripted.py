"""A language model that says what it is told to, for `load_llm(store, model)`.

model = Scripted(call("search", query="port"), {"answer": "8080"})
...
assert "8080" in model.sent[-1][-1]["content"]  # the tool's result
"""

import json

from pydantic_ai import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from clew.models.conversation import as_chat


def call(tool, /, **arguments):
    return ToolCallPart(tool, arguments)


class Scripted(FunctionModel):
    """A reply is text, a dict (said as JSON), a `call`, a list of these, an exception to raise, or a function from
    the messages to any of them. Once the replies run out, the model is unavailable."""

    def __init__(self, *replies, name="scripted"):
        super().__init__(self._reply, model_name=name)
        self.replies = list(replies)  # those not yet given
        self.sent = []  # each request's messages, in the Chat Completions form
        self.tools = []  # the names of the tools that each request offered

    @property
    def prompts(self):
        """Each request as one text."""
        return ["\n".join(message["content"] for message in messages) for messages in self.sent]

    def _reply(self, messages, info):
        self.sent.append(chat := as_chat(messages))
        self.tools.append([tool.name for tool in info.function_tools])
        reply = self.replies.pop(0) if self.replies else ConnectionError("the script has no more replies")
        reply = reply(chat) if callable(reply) else reply
        if isinstance(reply, Exception):
            raise reply
        return ModelResponse([_part(item) for item in (reply if isinstance(reply, list) else [reply])])


def _part(item):
    return item if isinstance(item, ToolCallPart) else TextPart(item if isinstance(item, str) else json.dumps(item))
