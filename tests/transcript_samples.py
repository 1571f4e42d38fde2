"""The same short run in each format: an ask, a reply with reasoning and a call, its result, and an answer."""

import json

from histories import agent, user

NOON, LATER = "2026-03-01T12:00:00+00:00", "2026-03-01T12:05:00+00:00"
NOON_SECONDS = 1772366400
PICTURE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
ASK, CALL, DONE = "user: List the files.", 'assistant: (Look first.) Listing. c1=ls{"all": true}', "assistant: One."
STORY = [ASK, CALL, "c1: a.txt", DONE]


def text(words, kind="text"):
    return {"type": kind, "text": words}


THINKING = {"type": "thinking", "thinking": "Look first.", "signature": "zz"}
USE = {"type": "tool_use", "id": "c1", "name": "ls", "input": {"all": True}}
RESULT = {"type": "tool_result", "tool_use_id": "c1", "content": [text("a.txt")]}
CHAT_CALL = {"id": "c1", "type": "function", "function": {"name": "ls", "arguments": '{"all": true}'}}


def claude(uuid, role, content, id=None, **more):
    message = {"role": role, "content": content, **({"id": id, "model": "m"} if id else {})}
    return {"type": role, "uuid": uuid, "sessionId": "s", "timestamp": NOON, "message": message, **more}


def codex(kind, **payload):
    return {"timestamp": NOON, "type": kind, "payload": payload}


def atif2(kind, id="t", **payload):
    return {"type": kind, "session_id": "s", "trajectory_id": id, kind: payload}


def span(id, attributes, parent="", trace="s"):
    pairs = [
        {"key": f"gen_ai.{key}", "value": {"stringValue": value if isinstance(value, str) else json.dumps(value)}}
        for key, value in attributes.items()
    ]
    start = str(NOON_SECONDS * 10**9 + (id - 1) * 10**6)
    return {
        "traceId": trace,
        "spanId": str(id),
        "parentSpanId": parent,
        "startTimeUnixNano": start,
        "attributes": pairs,
    }


def otlp(*spans):
    return {"resourceSpans": [{"scopeSpans": [{"spans": list(spans)}]}]}


def turn(role, *pieces):
    return {"role": role, "parts": [{"type": "text", "content": p} if isinstance(p, str) else p for p in pieces]}


TURNS = [
    turn("user", "List the files."),
    turn(
        "assistant",
        {"type": "reasoning", "content": "Look first."},
        "Listing.",
        {"type": "tool_call", "id": "c1", "name": "ls", "arguments": {"all": True}},
    ),
    turn("tool", {"type": "tool_call_response", "id": "c1", "response": "a.txt"}),
    turn("assistant", "One."),
]
GEMINI_CALL = {"id": "c1", "name": "ls", "args": {"all": True}}
GEMINI_RESULT = [{"functionResponse": {"id": "c1", "name": "ls", "response": {"output": "a.txt"}}}]
GEMINI_REPLY = {"id": "2", "type": "gemini", "content": "Listing.", "thoughts": [{"description": "Look first."}]}
ACTION = {"action_id": "c1", "name": "ls", "arguments": {"all": True}}
ATIF_CALL = {"tool_call_id": "c1", "function_name": "ls", "arguments": {"all": True}}
CHAT = [
    user("List the files."),
    {**agent("Listing."), "reasoning_content": "Look first.", "tool_calls": [CHAT_CALL]},
    {"role": "tool", "tool_call_id": "c1", "content": "a.txt"},
    agent("One."),
]
BLOCKS = [CHAT[0], agent([THINKING, text("Listing."), USE]), user([RESULT]), CHAT[3]]
ATIF_STEPS = [
    {"source": "user", "message": [text("List the files.")], "timestamp": NOON},
    {
        "source": "agent",
        "message": "Listing.",
        "reasoning_content": "Look first.",
        "tool_calls": [ATIF_CALL],
        "observation": {"results": [{"source_call_id": None, "content": "a.txt"}]},
    },
    {"source": "agent", "message": "One."},
]
SIMULATION = [
    CHAT[0],
    {**agent("Listing."), "reasoning": "Look first.", "tool_calls": [ACTION | {"id": "c1"}]},
    {"role": "tool", "id": "c1", "content": "a.txt", "error": False},
    CHAT[3],
]
ANSWER = {"created": NOON_SECONDS, "choices": [{"message": {"reasoning": "Look first."}}]}
THOUGHT = {"reasoning": {"text": "Look first."}}

SAMPLES = {
    "openai": [{"id": "s", "model": "m", "started": NOON, "messages": CHAT}],
    "anthropic": [{"id": "s", "model": "m", "started": NOON, "messages": BLOCKS}],
    "claude code": [
        {"type": "file-history-snapshot"},
        claude("1", "user", "List the files."),
        claude("2", "assistant", [THINKING], "r1"),
        claude("3", "assistant", [text("Listing.")], "r1"),
        claude("4", "assistant", [USE], "r1"),
        claude("5", "user", [RESULT]),
        claude("6", "assistant", [text("One.")], "r2"),
    ],
    "codex": [
        codex("session_meta", id="s"),
        codex("turn_context", model="m"),
        codex("event_msg", type="user_message", message="List the files."),
        codex("response_item", type="message", role="user", content=[text("List the files.", "input_text")]),
        codex("response_item", type="reasoning", summary=[text("Look first.")], encrypted_content="zz"),
        codex("response_item", type="message", role="assistant", content=[text("Listing.", "output_text")]),
        codex("response_item", type="function_call", id="x", call_id="c1", name="ls", arguments='{"all": true}'),
        codex("response_item", type="function_call_output", call_id="c1", output="a.txt"),
        codex("event_msg", type="agent_message", message="One."),
    ],
    "gemini": [
        {"sessionId": "s", "projectHash": "p", "startTime": NOON},
        {"id": "1", "type": "user", "content": [{"text": "List the files."}]},
        GEMINI_REPLY,
        {**GEMINI_REPLY, "model": "m", "toolCalls": [GEMINI_CALL]},
        {"$patch": {"updates": [{"id": "2", "toolCalls": [{"id": "c1", "result": GEMINI_RESULT}]}]}},
        {"id": "3", "type": "user", "content": GEMINI_RESULT},
        {"id": "4", "type": "user", "content": "Oops."},
        {"id": "5", "type": "gemini", "content": "Pardon?"},
        {"$rewindTo": "4"},
        {"id": "6", "type": "info", "content": "Rewound."},
        {"$set": {"messages": [{"id": "7", "type": "gemini", "content": "One."}]}},
    ],
    "atif": [{"schema_version": "ATIF-v1.7", "session_id": "s", "agent": {"model_name": "m"}, "steps": ATIF_STEPS}],
    "atif 2": [
        {"type": "meta", "meta": {"schema_version": "ATIF-v2.0"}},
        atif2("trajectory", start_time=NOON, agent={"model": {"name": "m"}}),
        atif2("step", source="user", content=[text("List the files.")]),
        atif2(
            "step", source="agent", content=[THOUGHT, text("Listing.")], actions=[ACTION | {"output": [text("a.txt")]}]
        ),
        atif2("step", source="agent", content=[text("One.")]),
    ],
    "atif 2 events": [
        atif2("event", trajectory={"agent": {"model": {"name": "m"}}}),
        atif2("event", timestamp=NOON, step={"source": "user", "content": [{"text": "List the files."}]}),
        atif2("event", response_id="r", step={"source": "agent", "content": [THOUGHT, {"text": "Listing."}]}),
        atif2(
            "event", response_id="r", step={"source": "agent", "content": [{"action_id": "c1"}], "actions": [ACTION]}
        ),
        atif2("event", action={"action_id": "c1", "output": [{"text": "a.txt"}]}),
        atif2("event", step={"source": "agent", "content": [{"text": "One."}]}),
    ],
    "mini-swe-agent": [
        {
            "trajectory_format": "mini-swe-agent-1.1",
            "info": {"config": {"model": {"model_name": "m"}}},
            "messages": [
                CHAT[0],
                {**agent("Listing."), "tool_calls": [CHAT_CALL], "extra": {"response": ANSWER}},
                *CHAT[2:],
            ],
        }
    ],
    "tau2": [
        {
            "info": {"agent_info": {"llm": "m"}},
            "simulations": [{"id": "s", "start_time": NOON, "reward_info": {"reward": 0.0}, "messages": SIMULATION}],
        }
    ],
    "opentelemetry": [
        otlp(
            span(5, {"input.messages": TURNS[:3], "output.messages": TURNS[3:], "response.model": "m"}, parent="0"),
            span(0, {"input.messages": TURNS[:1], "output.messages": TURNS[3:]}),
        ),
        otlp(
            span(1, {"input.messages": TURNS[:1], "output.messages": TURNS[1:2]}, parent="0"),
            span(2, {"operation.name": "execute_tool", "tool.name": "ls", "tool.call.result": "a.txt"}, parent="0"),
        ),
    ],
}
