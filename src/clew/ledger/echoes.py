"""Telling Clew's blocks, which come back when a caller resends what it was given, from tags that anyone can write."""

import re

_OPEN, _CLOSE = "(?:<|&lt;)", "(?:>|&gt;)"  # Gemini CLI escapes a hook's words
_BLOCK = rf"{_OPEN}clew-(?P<name>ledger|note|warning){_CLOSE}\n(?s:(?!{_OPEN}/?clew-).)*+{_OPEN}/clew-(?P=name){_CLOSE}"
_ALONE = re.compile(rf"^{_BLOCK}$", re.MULTILINE)
# Claude Code puts a label before a hook's words, and Gemini CLI wraps them in a tag.
_FROM_HOOK = re.compile(
    r"(?:(?<=hook additional context: )|(?<=hook error: )|(?<=hook blocking error: )|<hook_context>)"
    rf"(?:\n?{_BLOCK})++(?:</hook_context>)?"
)
# Clew cites, quotes or lists whatever it tells.
_CITES = re.compile(
    r"\[[^\[\]\s]+(?::\w+|\.md)\]|^ *(?:>|&gt;) |^\S+(?:\.md|/ \(\d+\))|\A.*\n(?:A lesson|Lessons|Steps) ", re.MULTILINE
)
_ENDS = re.compile(r"\s*(?:\Z|<system-reminder>)")  # which Claude Code adds after a result


def without_notes(text: str) -> str:
    """Return a prompt or a result without what Clew added: whole blocks, at its end or after a hook's label."""
    if "clew-" not in text:
        return text
    text = _FROM_HOOK.sub(lambda found: "" if _is_clews(found) else found[0], text)
    kept, end = [], len(text)
    for found in reversed(list(_ALONE.finditer(text))):
        if _ENDS.match(text, found.end(), end) and _is_clews(found):
            kept.append(text[found.end() : end])
            end = found.start()
    return "".join([text[:end], *reversed(kept)])


def without_blocks(text: str) -> str:
    """Return a text of the agent's without any whole block, since it may repeat one anywhere."""
    return _ALONE.sub("", _FROM_HOOK.sub("", text)) if "clew-" in text else text


def _is_clews(block: re.Match[str]) -> bool:
    """A warning takes the place of a result, or follows the label that says so, and need cite nothing."""
    opens = block["name"] == "warning" and block.string.find("\n", 0, block.start()) < 0
    return opens or _CITES.search(block[0]) is not None
