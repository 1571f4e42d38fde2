"""What Anthropic's Messages API refuses, signatures apart."""

import re
from collections.abc import Iterator
from typing import Any

from providers.wire import Message, require

BREAKPOINTS = 4
THINKING = ("thinking", "redacted_thinking")
CLEAR_AT_BETA = "mid-conversation-system-clear-at"
MESSAGE_FIELDS = {"user": set(), "assistant": set(), "system": {"clear_at", "output_config"}}
BLOCK_FIELDS = {  # the required ones, and the optional ones
    "text": ({"text"}, {"citations"}),
    "image": ({"source"}, {"transformations"}),
    "document": ({"source"}, {"citations", "context", "title"}),
    "thinking": ({"thinking", "signature"}, set()),
    "redacted_thinking": ({"data"}, set()),
    "tool_use": ({"id", "name", "input"}, {"caller", "toolset_name"}),
    "tool_result": ({"tool_use_id"}, {"content", "is_error", "status", "toolset_name"}),
}
UNCHECKED_BLOCKS = re.compile(
    r"\w+_tool_(use|result|listing)|tool_(addition|removal|reference)|search_result|compaction"
)
ROLE_OF = {"tool_use": "assistant", "thinking": "assistant", "redacted_thinking": "assistant", "tool_result": "user"}


def blocks(content: Any) -> list[Message]:
    return [{"type": "text", "text": content}] if isinstance(content, str) and content else list(content or [])


def parts(fields: dict[str, Any]) -> Iterator[tuple[str, Message]]:
    """Each tool and block with its path, in the order in which the model reads them."""
    yield from ((f"tools.{i}", tool) for i, tool in enumerate(fields.get("tools") or []))
    yield from ((f"system.{i}", block) for i, block in enumerate(blocks(fields.get("system"))))
    for i, message in enumerate(fields["messages"]):
        yield from ((f"messages.{i}.content.{j}", block) for j, block in enumerate(blocks(message.get("content"))))


def check(fields: dict[str, Any], betas: str) -> None:
    messages = fields["messages"]
    require(messages, "messages: at least one message is required")
    require("stream_options" not in fields, "stream_options: Extra inputs are not permitted")
    for i, block in enumerate(blocks(fields.get("system"))):
        _check_block(f"system.{i}", block, "system")
    for i, message in enumerate(messages):
        _check_message(f"messages.{i}", message, betas)
    _check_order([message["role"] for message in messages])
    _check_pairs(messages)
    _check_server_tools(messages)
    _check_breakpoints(fields)


def _check_message(path: str, message: Message, betas: str) -> None:
    role = message.get("role")
    require(role in MESSAGE_FIELDS, f"{path}: Unexpected role {role!r}")
    extra = message.keys() - {"role", "content"} - MESSAGE_FIELDS[role]
    require(not extra, f"{path}.{min(extra, default='')}: Extra inputs are not permitted")
    require("clear_at" not in message or CLEAR_AT_BETA in betas, f"{path}.clear_at: Extra inputs are not permitted")
    require(message.get("content") or message.get("output_config"), f"{path}: all messages must have non-empty content")
    for j, block in enumerate(blocks(message.get("content"))):
        _check_block(f"{path}.content.{j}", block, role)


def _check_block(path: str, block: Message, role: str) -> None:
    kind = block.get("type", "")
    if UNCHECKED_BLOCKS.fullmatch(kind):
        return
    require(kind in BLOCK_FIELDS, f"{path}: Input tag {kind!r} does not match any of the expected tags")
    require(ROLE_OF.get(kind, role) == role, f"{path}: `{kind}` blocks cannot be in `{role}` messages")
    required, optional = BLOCK_FIELDS[kind]
    missing = required - block.keys()
    extra = block.keys() - required - optional - ({"type"} if kind in THINKING else {"type", "cache_control"})
    require(not missing, f"{path}.{kind}.{min(missing, default='')}: Field required")
    require(not extra, f"{path}.{kind}.{min(extra, default='')}: Extra inputs are not permitted")
    if kind == "text":
        require(block["text"].strip(), f"{path}: text content blocks must be non-empty")
    if kind == "tool_use":
        require(isinstance(block["input"], dict), f"{path}.tool_use.input: Input should be a valid dictionary")
        require(re.fullmatch(r"[a-zA-Z0-9_-]+", block["id"]), f"{path}.tool_use.id: String should match pattern")
    if kind == "tool_result" and isinstance(block.get("content"), list):
        for k, inner in enumerate(block["content"]):
            _check_block(f"{path}.content.{k}", inner, role)


def _check_order(roles: list[str]) -> None:
    require(roles[-1] != "assistant", "This model does not support assistant message prefill.")
    for i, (before, role, after) in enumerate(zip([None, *roles], roles, [*roles[1:], "assistant"], strict=False)):
        placed = role != "system" or (before, after) == ("user", "assistant")
        require(
            placed, f"messages.{i}: role 'system' must follow a user turn, and be last or precede an assistant turn"
        )


def _check_pairs(messages: list[Message]) -> None:
    waiting: list[str] = []
    seen: set[str] = set()
    for i, message in enumerate(messages):
        content = blocks(message.get("content"))
        results = [block["tool_use_id"] for block in content if block["type"] == "tool_result"]
        for id in results:
            require(id in waiting, f"messages.{i}: unexpected `tool_use_id` found in `tool_result` blocks: {id}")
        leading = [block.get("tool_use_id") for block in content[: len(waiting)]]
        late = ", ".join(id for id in waiting if id not in leading)
        require(not late, f"messages.{i - 1}: `tool_use` ids were found without `tool_result` blocks immediately after")
        require(len(results) == len(waiting), f"messages.{i}: each tool_use must have a single result")
        waiting = [block["id"] for block in content if block["type"] == "tool_use"]
        for id in waiting:
            require(id not in seen, f"messages.{i}: `tool_use` ids must be unique")
            seen.add(id)


def _check_server_tools(messages: list[Message]) -> None:
    waiting: set[str] = set()
    for i, message in enumerate(messages):
        for block in blocks(message.get("content")):
            if message["role"] == "user" and waiting:
                require(
                    block["type"] == "tool_result", f"messages.{i}: only results may precede a server tool's result"
                )
            elif block["type"].endswith("_tool_use"):
                waiting.add(block["id"])
            elif block["type"].endswith("_tool_result"):
                require(block["tool_use_id"] in waiting, f"messages.{i}: a server tool's result has no call before it")
                waiting.remove(block["tool_use_id"])


def _check_breakpoints(fields: dict[str, Any]) -> None:
    marked = [inner for _, part in parts(fields) for inner in [*_inner_blocks(part), part]] + [fields]
    lives = [each["cache_control"].get("ttl", "5m") for each in marked if each.get("cache_control")]
    require(len(lives) <= BREAKPOINTS, f"A maximum of 4 blocks with cache_control may be provided. Found {len(lives)}.")
    in_order = lives == sorted(lives, key=["1h", "5m"].index)
    require(in_order, "a ttl='1h' cache_control block must not come after a ttl='5m' cache_control block")


def _inner_blocks(part: Message) -> list[Message]:
    return blocks(part.get("content")) if part.get("type") == "tool_result" else []
