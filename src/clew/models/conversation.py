"""The loop of one call: ask, run the tools that the model calls, and send back what is wrong with its answer.

It is not pydantic-ai's Agent, which runs tools and checks off the caller's thread, away from the caller's locks and
connections, and which may print a banner and ask the network for newer releases.
"""

import dataclasses
import json
import math
import uuid
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import count
from time import monotonic
from typing import Any, Generic, TypeVar

import pydantic_ai as ai
from msgspec.structs import replace
from pydantic import TypeAdapter, ValidationError
from pydantic_ai.direct import model_request
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.output import OutputObjectDefinition

from clew.decoding import from_json
from clew.errors import BadOutput, ClewError, ModelUnavailable, OverBudget, ToolsUnsupported
from clew.models.calls import CallOutcome, Message, ModelCall, record
from clew.models.clients import explain, may_take_plain, one_line, wait_before_retry, wait_for
from clew.models.llm import Endpoint, ModelJob, ModelRoute, read_prompt
from clew.store.step import call_of
from clew.words import encodable

TRIES = 3  # answers in a call; a model that fails twice with the reason before it seldom recovers
FAULTS_TOLD = 5  # a small model fixes little of a longer list
BYTES_A_TOKEN = 3  # errs high for English and code, and is about right for Chinese
T = TypeVar("T")


class Conversation(Generic[T]):
    """Each request is within the cap and the deadline, is tried again if that may help, and is recorded."""

    def __init__(self, route: ModelRoute, job: ModelJob[T], model: Model, deadline: float) -> None:
        self._route, self._job, self._model, self._deadline = route, job, model, deadline
        self._id = uuid.uuid4().hex[:12]
        self._schema = None if job.output is str else TypeAdapter(job.output).json_schema()
        system = job.instructions
        if self._schema:  # a server that enforces the schema does not show it to the model
            shape = read_prompt(__package__, "shape").format(schema=json.dumps(self._schema, ensure_ascii=False))
            system = f"{system}\n\n{shape}".strip()
        opening = [ai.SystemPromptPart(encodable(system))] if system else []
        self._messages: list[ai.ModelMessage] = [ai.ModelRequest([*opening, ai.UserPromptPart(encodable(job.prompt))])]

    def answer(self) -> T:
        job, name, tries = self._job, self._route.name, 0
        outcome: CallOutcome = "ok"
        for turn in range(1, job.turns + 1):
            # Held to a schema, a local model cannot call tools. So with tools it is held only after a malformed answer.
            response, call = self._send(is_held=not job.tools or outcome == "invalid")
            if job.tools and response.tool_calls:
                record(self._route.store, replace(call, outcome=(outcome := "tools")))
                if turn < job.turns:  # or the tools would act, and the model never hear of it
                    self._messages.append(ai.ModelRequest(list(map(self._run_tool, response.tool_calls))))
                continue
            outcome, reason = "invalid", ""
            try:
                answer = _read_answer(response, job)
                outcome = "refused"
                if job.check:
                    job.check(answer)
                outcome = "ok"
                return answer
            except (ModelUnavailable, OverBudget):  # from a check that calls a model itself
                raise
            except ClewError as error:
                reason = str(error)
            finally:
                record(self._route.store, replace(call, outcome=outcome, reason=reason))
            if (tries := tries + 1) == TRIES:
                raise BadOutput(
                    f"{name} gave no usable answer in {TRIES} tries ({one_line(reason)}); try a stronger model"
                )
            unanswered = [ai.ToolReturnPart(one.tool_name, reason, one.tool_call_id) for one in response.tool_calls]
            complaint = ai.UserPromptPart(encodable(read_prompt(__package__, "retry").format(reason=reason)))
            self._messages.append(ai.ModelRequest([*unanswered, complaint]))
        raise BadOutput(f"{name} had not finished after {job.turns} turns; try a stronger model or a smaller task")

    def _send(self, *, is_held: bool) -> tuple[ai.ModelResponse, ModelCall]:
        """Return the reply, and its record, which the caller writes once it knows the outcome."""
        route, plain, retries = self._route, self._route.plain, count()
        prompt = as_chat(self._messages)
        tokens = _estimate_tokens([prompt, self._job.tools])
        while True:
            route.cap.allow(tokens)
            settings, parameters = self._settings(plain), self._parameters(is_held and not plain)
            request = partial(model_request, model_settings=settings, model_request_parameters=parameters)
            seconds, started = self._seconds_left(), monotonic()
            try:
                response = wait_for(request(self._model, self._messages, instrument=False), seconds, self._job.until)
            except TimeoutError:  # the provider has most likely read the prompt, and will charge for it
                record(route.store, self._call(started, outcome="timeout", tokens_in=tokens, estimated=True))
                raise self._too_slow() from None
            except Exception as error:  # an SDK raises all sorts when a server answers with something else
                key = route.target.key if isinstance(route.target, Endpoint) else ""
                failure = explain(error, route.name, key, tools=bool(self._job.tools))
                record(route.store, self._call(started, outcome="error", reason=str(failure)))
                if isinstance(failure, ToolsUnsupported):
                    raise failure from error
                if (parameters.output_object or "temperature" in settings) and may_take_plain(error):
                    plain = True
                elif (wait := wait_before_retry(error, next(retries))) is None or monotonic() + wait >= self._deadline:
                    raise failure from error
                else:
                    route.clock.sleep(wait)
            else:
                route.plain = plain
                self._messages.append(response)
                sent = {"tools": list(self._job.tools), "prompt": prompt}
                return response, self._call(started, outcome="ok", **sent, **_reply_and_cost(response, tokens))

    def _settings(self, plain: bool) -> ai.ModelSettings:
        settings, target = ai.ModelSettings(max_tokens=self._job.max_tokens), self._route.target
        # Local servers sample at 1 unless told, where a small model rambles. Hosted reasoning models refuse to be told.
        local = isinstance(target, Endpoint) and target.provider == "openai" and not target.official
        if local and not plain and not self._model.profile.get("openai_supports_reasoning"):
            settings["temperature"] = 0
        return settings

    def _parameters(self, is_held: bool) -> ModelRequestParameters:
        tools = [
            ai.ToolDefinition(
                name=function["name"],
                description=function.get("description"),
                parameters_json_schema=function.get("parameters") or {"type": "object", "properties": {}},
                strict=function.get("strict", False),
            )
            for function in (tool["function"] for tool in self._job.tools)
        ]
        if not (is_held and self._schema and self._model.profile.get("supports_json_schema_output")):
            return ModelRequestParameters(function_tools=tools)
        shape = OutputObjectDefinition(self._schema, name="answer")
        return ModelRequestParameters(function_tools=tools, output_mode="native", output_object=shape)

    def _run_tool(self, call: ai.ToolCallPart) -> ai.ToolReturnPart:
        self._seconds_left()
        names, arguments = [tool["function"]["name"] for tool in self._job.tools], from_json(call.args or {})
        try:
            if call.tool_name not in names or self._job.dispatch is None:
                raise BadOutput(f"there is no tool {call.tool_name!r}; use one of {', '.join(names)}")
            if not isinstance(arguments, dict):
                raise BadOutput("the arguments must be one JSON object")
            text = self._job.dispatch(call.tool_name, arguments)
        except (ModelUnavailable, OverBudget):
            raise
        except ClewError as error:
            text = f"error: {error}"
        return ai.ToolReturnPart(call.tool_name, encodable(text), call.tool_call_id)

    def _call(self, started: float, **fields: Any) -> ModelCall:
        route, job, seconds = self._route, self._job, round(monotonic() - started, 3)
        time = route.clock.now().isoformat(timespec="seconds")
        return ModelCall(
            time=time, id=self._id, purpose=job.purpose, model=route.name, seconds=seconds, user=job.user, **fields
        )

    def _seconds_left(self) -> float:
        if (left := self._deadline - monotonic()) <= 0:
            raise self._too_slow()
        return left

    def _too_slow(self) -> ModelUnavailable:
        return ModelUnavailable(f"{self._route.name} did not finish in {self._job.seconds:g} s; try a faster model")


def as_chat(messages: Sequence[ai.ModelMessage]) -> list[Message]:
    """Return pydantic-ai's messages in the Chat Completions form, which is what trainers read."""
    return [chat for message in messages for chat in _as_chat(message)]


def read_output(text: str, output: type[T]) -> T:
    if isinstance(text, output):
        return text
    for start in (text.find("{"), text.find("{", max(text.find("```json"), 0))):  # between remarks, or in a fence
        with suppress(ValueError, RecursionError):
            text = text[start : json.JSONDecoder().raw_decode(text, start)[1]]
            break
    try:
        return TypeAdapter(output).validate_json(text)
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, fault['loc'])) or 'the answer'}: {fault['msg']}" for fault in error.errors())
        raise BadOutput("; ".join(list(faults)[:FAULTS_TOLD])) from None


def _read_answer(response: ai.ModelResponse, job: ModelJob[T]) -> T:
    text = (response.text or "").strip()
    if response.tool_calls:
        raise BadOutput("there are no tools to call")
    if response.finish_reason == "length":
        raise BadOutput(f"it ran past the limit of {job.max_tokens} tokens")
    if not text and not job.tools:  # work that is done with tools may leave nothing to say
        raise BadOutput("it was empty")
    return read_output(text, job.output)


def _as_chat(message: ai.ModelMessage) -> Iterator[Message]:
    if isinstance(message, ai.ModelResponse):
        calls = [call_of(call.tool_call_id, call.tool_name, call.args_as_json_str()) for call in message.tool_calls]
        yield {"role": "assistant", "content": message.text or "", **({"tool_calls": calls} if calls else {})}
    for part in message.parts:
        if isinstance(part, ai.SystemPromptPart | ai.UserPromptPart):
            yield {"role": part.part_kind.removesuffix("-prompt"), "content": part.content}
        elif isinstance(part, ai.ToolReturnPart):
            yield {"role": "tool", "tool_call_id": part.tool_call_id, "content": part.content}


def _reply_and_cost(response: ai.ModelResponse, prompt_tokens: int) -> dict[str, Any]:
    usage, [reply], dollars = response.usage, as_chat([response]), None
    if estimated := usage.input_tokens <= 0 or usage.output_tokens <= 0:
        usage = ai.RequestUsage(
            input_tokens=max(usage.input_tokens, 0) or prompt_tokens,
            output_tokens=max(usage.output_tokens, 0) or _estimate_tokens(reply),
        )
    with suppress(LookupError, ValueError):  # from the table that came with the install; nothing is fetched
        dollars = float(dataclasses.replace(response, usage=usage).cost().total_price)
    tokens = {"tokens_in": usage.input_tokens, "tokens_out": usage.output_tokens}
    return {
        "reply": reply,
        "estimated": estimated,
        "dollars": dollars,
        "tokens_cached": max(usage.cache_read_tokens, 0),
        **tokens,
    }


def _estimate_tokens(sent: object) -> int:
    return math.ceil(len(json.dumps(sent, ensure_ascii=False).encode(errors="replace")) / BYTES_A_TOKEN)
