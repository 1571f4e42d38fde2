"""One call's requests to a model: each within the cap and the deadline, tried again if it may help, and recorded."""

import dataclasses
import uuid
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from time import monotonic, sleep
from typing import Any

from msgspec.structs import replace
from pydantic_ai import ModelMessage, ModelResponse, ModelSettings, RequestUsage, ToolDefinition
from pydantic_ai.direct import model_request
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.output import OutputObjectDefinition

from clew.errors import ModelUnavailable, ToolsUnsupported
from clew.llm import budget
from clew.llm.background import wait_for
from clew.llm.calls import Call, record
from clew.llm.chat import as_chat, estimate_tokens
from clew.llm.endpoint import Endpoint
from clew.llm.failures import explain, may_take_plain, wait_before_retry
from clew.llm.job import Job, Route


@dataclass(frozen=True)
class Sender:
    route: Route
    job: Job[Any]
    deadline: float
    model: Model
    id: str = field(default_factory=lambda: uuid.uuid4().hex[:12])

    def seconds_left(self) -> float:
        if (left := self.deadline - monotonic()) <= 0:
            raise self._too_slow()
        return left

    def send(self, messages: list[ModelMessage], schema: dict[str, Any] | None) -> tuple[ModelResponse, Call]:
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

    def _call(self, started: float) -> Call:
        return Call(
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


def _with_reply(call: Call, response: ModelResponse, prompt_tokens: int) -> Call:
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
