"""What OpenAI's Responses API refuses."""

from typing import Any

from providers.wire import Message, require, text_of

INPUT_PARTS = ("input_text", "input_image", "input_file", "input_audio")
PARTS = dict.fromkeys(["user", "system", "developer"], INPUT_PARTS) | {"assistant": ("output_text", "refusal")}
ITEM_FIELDS = {  # the required ones, and the optional ones; other kinds of item pass unchecked
    "message": ({"role", "content"}, {"phase"}),
    "reasoning": ({"summary"}, {"content", "encrypted_content"}),
    "function_call": ({"call_id", "name", "arguments"}, {"caller", "namespace", "async"}),
    "function_call_output": ({"call_id", "output"}, {"caller", "name", "namespace"}),
    "custom_tool_call": ({"call_id", "name", "input"}, {"caller", "namespace", "async"}),
    "custom_tool_call_output": ({"call_id", "output"}, {"caller", "name"}),
}
COMMON_FIELDS = {"type", "id", "status", "internal_chat_message_metadata_passthrough"}  # Codex sends the last
CALLS = ("function_call", "custom_tool_call")


def kind_of(item: Message) -> str:
    return item.get("type") or ("message" if "role" in item else "item_reference")


def check(fields: dict[str, Any], items: list[Message], outputs: list[list[Message]]) -> None:
    """`outputs` holds what each earlier response returned."""
    require("messages" not in fields, "Unsupported parameter: 'messages'.")
    require("include_usage" not in (fields.get("stream_options") or {}), "Unknown parameter: 'include_usage'.")
    for i, item in enumerate(items):
        _check_item(f"input[{i}]", item)
    ids = [item["id"] for item in items if item.get("id")]
    require(len(ids) == len(set(ids)), "Duplicate item found. Remove duplicate items from your input and try again.")
    _check_pairs(items)
    _check_reasoning(items, [output for output in outputs if output[0]["type"] == "reasoning"], fields.get("store"))
    _check_phases(items, [item for output in outputs for item in output if item["type"] == "message"])


def _check_item(path: str, item: Message) -> None:
    if kind_of(item) not in ITEM_FIELDS:
        return
    required, optional = ITEM_FIELDS[kind_of(item)]
    missing, extra = required - item.keys(), item.keys() - required - optional - COMMON_FIELDS
    require(not missing, f"Missing required parameter: '{path}.{min(missing, default='')}'.")
    require(not extra, f"Unknown parameter: '{path}.{min(extra, default='')}'.")
    role = item.get("role", "user")
    require(role in PARTS, f"Invalid value: {role!r} at '{path}.role'.")
    content = item["content"] if kind_of(item) == "message" else item.get("output")
    for part in content if isinstance(content, list) else []:
        require(part.get("type") in PARTS[role], f"Invalid value: {part.get('type')!r}. Supported are {PARTS[role]}.")


def _check_pairs(items: list[Message]) -> None:
    called, answered = set(), set()
    for item in items:
        kind, id = kind_of(item), item.get("call_id")
        if kind in CALLS:
            called.add((kind, id))
        elif (call := kind.removesuffix("_output")) in CALLS:
            require((call, id) in called, f"No tool call found for {kind.replace('_', ' ')} with call_id {id}.")
            answered.add((call, id))
    for kind, id in called:
        require((kind, id) in answered, f"No tool output found for {kind.replace('_', ' ')} {id}.")


def _check_reasoning(items: list[Message], outputs: list[list[Message]], store: bool | None) -> None:
    by_id = {item["id"]: output for output in outputs for item in output}
    by_secret = {output[0]["encrypted_content"]: output for output in outputs}
    shown = set()
    for item, after in zip(items, [*items[1:], {}], strict=True):
        id, secret = item.get("id"), item.get("encrypted_content")
        if kind_of(item) == "reasoning":
            require(secret or store is not False, f"Item with id '{id}' not found: `store` is set to false.")
            output = by_secret.get(secret) if secret else by_id.get(id)
            require(output, f"The encrypted content for item {id} could not be verified.", "invalid_encrypted_content")
            split = f"Item '{output[0]['id']}' of type 'reasoning' was provided without its required following item."
            require(_is_copy(after, output[1]), split)
            shown.add(output[0]["id"])
        elif id in by_id:
            reasoning = by_id[id][0]["id"]
            require(reasoning in shown, f"Item '{id}' was provided without its required 'reasoning' item: {reasoning}.")


def _check_phases(items: list[Message], messages: list[Message]) -> None:
    for i, item in enumerate(items):
        if item.get("role") == "assistant" and isinstance(item["content"], list) and not item.get("phase"):
            require(not any(_is_copy(item, said) for said in messages), f"Missing parameter: 'input[{i}].phase'.")


def _is_copy(item: Message, original: Message) -> bool:
    """Some clients leave out the ids."""
    if item.get("id"):
        return item["id"] == original["id"]
    if "call_id" in original:
        return item.get("call_id") == original["call_id"]
    return item.get("role") == "assistant" and text_of(item["content"]) == text_of(original["content"])
