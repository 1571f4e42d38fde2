"""Agents on the real SDKs. Each resends its whole history, and answers every call with a made-up file."""

from typing import Any, Self

from providers.wire import Message

SYSTEM, TASK = "You are a careful engineer.", "Find out why the importer is slow."
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
BREAKPOINT = {"cache_control": {"type": "ephemeral"}}


def made_up_file(label: str) -> str:
    return "\n".join(f"def step_{i}(rows): return load(rows, batch={i})  # {label}" for i in range(6))


class _Agent:
    def __init__(self, client: Any, task: str = TASK, stream: bool = False, **options: Any) -> None:
        self.client = client
        self.stream = stream
        self.options = options
        self.history: list[Message] = [{"role": "user", "content": task}]
        self.answers: list[Any] = []  # as the SDK parsed them

    def work(self, turns: int = 1) -> Self:
        for _ in range(turns):
            self.history += self._turn()
        return self

    def say(self, text: str) -> Self:
        self.history.append({"role": "user", "content": text})
        return self

    def _turn(self) -> list[Message]:
        raise NotImplementedError


class AnthropicAgent(_Agent):
    """Thinks, and sets breakpoints on the system prompt and on the newest block."""

    def _turn(self) -> list[Message]:
        *earlier, last = self.history
        content = [{"type": "text", "text": last["content"]}] if isinstance(last["content"], str) else last["content"]
        messages = [*earlier, last | {"content": [*content[:-1], content[-1] | BREAKPOINT]}]
        request = {
            "model": "m",
            "max_tokens": 256,
            "system": [{"type": "text", "text": SYSTEM} | BREAKPOINT],
            "tools": [{"name": "read", "input_schema": SCHEMA}],
            "thinking": {"type": "adaptive"},
            "messages": [],
            "extra_body": {"messages": messages},  # which skips the SDK's slow walk over every message
        } | self.options
        if self.stream:
            with self.client.messages.stream(**request) as stream:
                answer = stream.get_final_message()
        else:
            answer = self.client.messages.create(**request)
        self.answers.append(answer)
        said = [block.model_dump(exclude_none=True) for block in answer.content]
        calls = [block["id"] for block in said if block["type"] == "tool_use"]
        results = [{"type": "tool_result", "tool_use_id": id, "content": made_up_file(id)} for id in calls]
        return [{"role": "assistant", "content": said}, *([{"role": "user", "content": results}] if results else [])]


class ResponsesAgent(_Agent):
    """Reasons. With `held=True` it leaves the history on the server, and sends only what is new."""

    def __init__(self, client: Any, task: str = TASK, stream: bool = False, held: bool = False, **options: Any) -> None:
        super().__init__(client, task, stream, **options)
        self.held = held
        self._on_server = 0

    def _turn(self) -> list[Message]:
        request = {
            "model": "m",
            "instructions": SYSTEM,
            "tools": [{"type": "function", "name": "read", "parameters": SCHEMA, "strict": False}],
            "reasoning": {"effort": "low"},
            "store": self.held,
            "input": [],
            "extra_body": {"input": self.history[self._on_server :]},
        } | self.options
        if self._on_server and "conversation" not in request:
            request["previous_response_id"] = self.answers[-1].id
        answer = self.client.responses.create(**request, stream=self.stream)
        self.answers.append(list(answer)[-1].response if self.stream else answer)
        said = [item.model_dump(exclude_none=True) for item in self.answers[-1].output]
        self._on_server = len(self.history) + len(said) if self.held else 0
        calls = [item["call_id"] for item in said if item["type"] == "function_call"]
        return said + [{"type": "function_call_output", "call_id": id, "output": made_up_file(id)} for id in calls]


class OllamaAgent(_Agent):
    def _turn(self) -> list[Message]:
        request = {
            "model": "m",
            "messages": [{"role": "system", "content": SYSTEM}, *self.history],
            "tools": [{"type": "function", "function": {"name": "read", "parameters": SCHEMA}}],
        } | self.options
        answer = self.client.chat(**request, stream=self.stream)
        lines = list(answer) if self.stream else [answer]
        self.answers.append(lines[-1])
        calls = [call.model_dump() for line in lines for call in line.message.tool_calls or []]
        said = {name: "".join(line.message.get(name) or "" for line in lines) for name in ("content", "thinking")}
        files = [made_up_file(str(call["function"]["arguments"].get("path"))) for call in calls]
        results = [{"role": "tool", "tool_name": "read", "content": file} for file in files]
        return [{"role": "assistant", **said, "tool_calls": calls}, *results]
