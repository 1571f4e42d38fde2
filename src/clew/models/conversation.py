"""The loop of one call: ask, run the model's tools, and send back what is wrong."""

import dataclasses
import json
import math
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from time import monotonic, sleep
from typing import Any, TypeVar

from msgspec.structs import replace
from pydantic import TypeAdapter, ValidationError
from pydantic_ai import (
    ModelMessage,
    ModelRequest,
    ModelResponse,
    ModelSettings,
    RequestUsage,
    SystemPromptPart,
    ToolCallPart,
    ToolDefinition,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.direct import model_request
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.output import OutputObjectDefinition

from clew.errors import BadOutput, ClewError, ModelUnavailable, OverBudget, ToolsUnsupported
from clew.models import calls as budget
from clew.models.calls import CallOutcome, Message, ModelCall, record
from clew.models.clients import connected, explain, may_take_plain, one_line, wait_before_retry, wait_for
from clew.models.llm import Endpoint, ModelJob, ModelRoute, read_prompt
from clew.store.step import call_of
from clew.words import encodable

BYTES_A_TOKEN = 3  # errs high for English and code, and is about right for Chinese


def as_chat(messages: Sequence[ModelMessage]) -> list[Message]:
    chat: list[Message] = []
    for message in messages:
        if isinstance(message, ModelResponse):
            chat.append(_reply(message))
            continue
        for part in message.parts:
            if isinstance(part, SystemPromptPart):
                chat.append({"role": "system", "content": part.content})
            elif isinstance(part, UserPromptPart):
                chat.append({"role": "user", "content": part.content})
            elif isinstance(part, ToolReturnPart):
                chat.append({"role": "tool", "tool_call_id": part.tool_call_id, "content": part.content})
    return chat


def estimate_tokens(sent: object) -> int:
    return math.ceil(len(json.dumps(sent, ensure_ascii=False).encode(errors="replace")) / BYTES_A_TOKEN)


def _reply(response: ModelResponse) -> Message:
    calls = [call_of(call.tool_call_id, call.tool_name, call.args_as_json_str()) for call in response.tool_calls]
    return {"role": "assistant", "content": response.text or "", **({"tool_calls": calls} if calls else {})}


T = TypeVar("T")

FAULTS_TOLD = 5  # a small model mends little of a longer list


def schema_of(output: type) -> dict[str, Any] | None:
    return None if output is str else TypeAdapter(output).json_schema()


def read_output(text: str, output: type[T]) -> T:
    if isinstance(text, output):
        return text
    try:
        return TypeAdapter(output).validate_json(_object_in(text))
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, fault['loc'])) or 'the answer'}: {fault['msg']}" for fault in error.errors())
        raise BadOutput("; ".join(list(faults)[:FAULTS_TOLD])) from None


def _object_in(text: str) -> str:
    """Left to itself, a model puts its JSON in a fence or between remarks."""
    fenced = text.find("```json")
    for start in (text.find("{"), text.find("{", max(fenced, 0))):
        with suppress(ValueError, RecursionError):
            return text[start : json.JSONDecoder().raw_decode(text, start)[1]]
    return text


@dataclass(frozen=True)
class Sender:
    route: ModelRoute
    job: ModelJob[Any]
    deadline: float
    model: Model
    id: str = field(default_factory=lambda: uuid.uuid4().hex[:12])

    def seconds_left(self) -> float:
        if (left := self.deadline - monotonic()) <= 0:
            raise self._too_slow()
        return left

    def send(self, messages: list[ModelMessage], schema: dict[str, Any] | None) -> tuple[ModelResponse, ModelCall]:
        """The reply, and its record, which the caller writes once it knows the outcome."""
        route, plain, retries = self.route, self.route.plain, count()
        prompt = as_chat(messages)
        tokens = estimate_tokens([prompt, self.job.tools])
        while True:
            route.budget.allow(tokens)
            settings, parameters = self._settings(plain), self._parameters(None if plain else schema)
            seconds, started = self.seconds_left(), monotonic()
            try:
                response = wait_for(self._request(messages, settings, parameters), seconds, self.job.until)
            except TimeoutError:  # the provider has most likely read the prompt, and will charge for it
                record(route.store, replace(self._call(started), outcome="timeout", tokens_in=tokens, estimated=True))
                raise self._too_slow() from None
            except Exception as error:  # an SDK raises all sorts when a server answers with something else
                key = route.target.key if isinstance(route.target, Endpoint) else ""
                failure = explain(error, route.name, key, tools=bool(self.job.tools))
                record(route.store, replace(self._call(started), reason=str(failure)))
                if isinstance(failure, ToolsUnsupported):
                    raise failure from error
                if (parameters.output_object or "temperature" in settings) and may_take_plain(error):
                    plain = True
                    continue
                wait = wait_before_retry(error, next(retries))
                if wait is None or monotonic() + wait >= self.deadline:
                    raise failure from error
                sleep(wait)
            else:
                route.plain = plain
                call = replace(self._call(started), tools=list(self.job.tools), prompt=prompt)
                return response, _with_reply(call, response, tokens)

    async def _request(
        self, messages: list[ModelMessage], settings: ModelSettings, parameters: ModelRequestParameters
    ) -> ModelResponse:
        return await model_request(
            self.model, messages, model_settings=settings, model_request_parameters=parameters, instrument=False
        )

    def _settings(self, plain: bool) -> ModelSettings:
        settings = ModelSettings(max_tokens=self.job.max_tokens)
        target = self.route.target
        # Local servers sample at 1 unless told, where a small model rambles. Hosted reasoning models refuse to be told.
        local = isinstance(target, Endpoint) and target.provider == "openai" and not target.official
        if local and not plain and not self.model.profile.get("openai_supports_reasoning"):
            settings["temperature"] = 0
        return settings

    def _parameters(self, schema: dict[str, Any] | None) -> ModelRequestParameters:
        tools = [
            ToolDefinition(
                name=function["name"],
                description=function.get("description"),
                parameters_json_schema=function.get("parameters") or {"type": "object", "properties": {}},
                strict=function.get("strict", False),
            )
            for function in (tool["function"] for tool in self.job.tools)
        ]
        if schema is None or not self.model.profile.get("supports_json_schema_output"):
            return ModelRequestParameters(function_tools=tools)
        shape = OutputObjectDefinition(schema, name="answer")
        return ModelRequestParameters(function_tools=tools, output_mode="native", output_object=shape)

    def _call(self, started: float) -> ModelCall:
        return ModelCall(
            time=budget.now().isoformat(timespec="seconds"),
            id=self.id,
            purpose=self.job.purpose,
            model=self.route.name,
            outcome="error",
            seconds=round(monotonic() - started, 3),
            user=self.job.user,
        )

    def _too_slow(self) -> ModelUnavailable:
        return ModelUnavailable(f"{self.route.name} did not finish in {self.job.seconds:g} s; try a faster model")


def _with_reply(call: ModelCall, response: ModelResponse, prompt_tokens: int) -> ModelCall:
    usage, [reply] = response.usage, as_chat([response])
    if usage.input_tokens <= 0 or usage.output_tokens <= 0:
        usage = RequestUsage(
            input_tokens=max(usage.input_tokens, 0) or prompt_tokens,
            output_tokens=max(usage.output_tokens, 0) or estimate_tokens(reply),
        )
    dollars = None
    with suppress(LookupError, ValueError):  # from the table that came with the install; nothing is fetched
        dollars = float(dataclasses.replace(response, usage=usage).cost().total_price)
    return replace(
        call,
        reply=reply,
        tokens_in=usage.input_tokens,
        tokens_out=usage.output_tokens,
        tokens_cached=max(usage.cache_read_tokens, 0),
        estimated=usage is not response.usage,
        dollars=dollars,
    )


# The loop: ask, run the tools that the model calls, and send back what is wrong with its answer.
#
# It is not pydantic-ai's Agent, which runs tools and checks off the caller's thread, away from the caller's locks and
# connections, and which may print a banner and ask the network for newer releases.


TRIES = 3  # answers in a call; a model that fails twice with the reason before it seldom recovers
_SHAPE = read_prompt(__package__, "shape")
_RETRY = read_prompt(__package__, "retry")


def converse(route: ModelRoute, job: ModelJob[T], deadline: float) -> T:
    schema = schema_of(job.output)
    messages: list[ModelMessage] = [_opening(job, schema)]
    outcome: CallOutcome = "ok"
    tries = 0
    with connected(route.target) as model:
        sender = Sender(route, job, deadline, model)
        for turn in range(1, job.turns + 1):
            # Held to a schema, a local model cannot call tools. So with tools it is held only after a malformed answer.
            response, call = sender.send(messages, schema if not job.tools or outcome == "invalid" else None)
            messages.append(response)
            if job.tools and response.tool_calls:
                outcome = "tools"
                record(route.store, replace(call, outcome=outcome))
                if turn < job.turns:  # or the tools would act, and the model never hear of it
                    messages.append(ModelRequest([_result(sender, wanted) for wanted in response.tool_calls]))
                continue
            outcome, reason = "invalid", ""
            try:
                answer = _answer(response, job)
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
                record(route.store, replace(call, outcome=outcome, reason=reason))
            if (tries := tries + 1) == TRIES:
                raise BadOutput(
                    f"{route.name} gave no usable answer in {TRIES} tries ({one_line(reason)}); try a stronger model"
                )
            messages.append(_complaint(response, reason))
    raise BadOutput(f"{route.name} had not finished after {job.turns} turns; try a stronger model or a smaller task")


def _opening(job: ModelJob[T], schema: dict[str, Any] | None) -> ModelRequest:
    # A server that enforces the schema does not show it to the model.
    shape = _SHAPE.format(schema=json.dumps(schema, ensure_ascii=False)) if schema else ""
    system = encodable(f"{job.instructions}\n\n{shape}".strip() if shape else job.instructions)
    return ModelRequest([*([SystemPromptPart(system)] if system else []), UserPromptPart(encodable(job.prompt))])


def _answer(response: ModelResponse, job: ModelJob[T]) -> T:
    text = (response.text or "").strip()
    if response.tool_calls:
        raise BadOutput("there are no tools to call")
    if response.finish_reason == "length":
        raise BadOutput(f"it ran past the limit of {job.max_tokens} tokens")
    if not text and not job.tools:  # work that is done with tools may leave nothing to say
        raise BadOutput("it was empty")
    return read_output(text, job.output)


def _complaint(response: ModelResponse, reason: str) -> ModelRequest:
    unanswered = [ToolReturnPart(call.tool_name, reason, call.tool_call_id) for call in response.tool_calls]
    return ModelRequest([*unanswered, UserPromptPart(encodable(_RETRY.format(reason=reason)))])


def _result(sender: Sender, call: ToolCallPart) -> ToolReturnPart:
    sender.seconds_left()
    try:
        text = _dispatch(sender.job, call)
    except (ModelUnavailable, OverBudget):
        raise
    except ClewError as error:
        text = f"error: {error}"
    return ToolReturnPart(call.tool_name, encodable(text), call.tool_call_id)


def _dispatch(job: ModelJob[Any], call: ToolCallPart) -> str:
    names = [tool["function"]["name"] for tool in job.tools]
    if call.tool_name not in names or job.dispatch is None:
        raise BadOutput(f"there is no tool {call.tool_name!r}; use one of {', '.join(names)}")
    try:
        arguments = json.loads(call.args) if call.args and isinstance(call.args, str) else call.args or {}
    except (ValueError, RecursionError):
        arguments = None
    if not isinstance(arguments, dict):
        raise BadOutput("the arguments must be one JSON object")
    return job.dispatch(call.tool_name, arguments)
