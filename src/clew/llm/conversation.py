"""The loop: ask, run the tools that the model calls, and send back what is wrong with its answer.

It is not pydantic-ai's Agent, which runs tools and checks off the caller's thread, away from the caller's locks and
connections, and which may print a banner and ask the network for newer releases.
"""

import json
from typing import Any, TypeVar

from msgspec.structs import replace
from pydantic_ai import (
    ModelMessage,
    ModelRequest,
    ModelResponse,
    SystemPromptPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)

from clew.errors import BadOutput, ClewError, ModelUnavailable, OverBudget
from clew.llm.calls import Outcome, record
from clew.llm.clients import connected
from clew.llm.failures import one_line
from clew.llm.job import Job, Route
from clew.llm.outputs import read_output, schema_of
from clew.llm.prompts import read_prompt
from clew.llm.sending import Sender
from clew.words import encodable

T = TypeVar("T")

TRIES = 3  # answers in a call; a model that fails twice with the reason before it seldom recovers
_SHAPE = read_prompt(__package__, "shape")
_RETRY = read_prompt(__package__, "retry")


def converse(route: Route, job: Job[T], deadline: float) -> T:
    schema = schema_of(job.output)
    messages: list[ModelMessage] = [_opening(job, schema)]
    outcome: Outcome = "ok"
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


def _opening(job: Job[T], schema: dict[str, Any] | None) -> ModelRequest:
    # A server that enforces the schema does not show it to the model.
    shape = _SHAPE.format(schema=json.dumps(schema, ensure_ascii=False)) if schema else ""
    system = encodable(f"{job.instructions}\n\n{shape}".strip() if shape else job.instructions)
    return ModelRequest([*([SystemPromptPart(system)] if system else []), UserPromptPart(encodable(job.prompt))])


def _answer(response: ModelResponse, job: Job[T]) -> T:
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


def _dispatch(job: Job[Any], call: ToolCallPart) -> str:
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
