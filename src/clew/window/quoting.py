"""Setting other people's text inside Clew's own, so that it cannot pass for Clew's."""

import re

_TAG = re.compile(r"<(?=\s*/?\s*clew-)", re.IGNORECASE)


def inert(text: str) -> str:
    return _TAG.sub("‹", text)


def quote(text: str, indent: str = "") -> str:
    return "\n".join(f"{indent}> {line}" for line in text.splitlines())


def block(name: str, body: str) -> str:
    return f"<clew-{name}>\n{inert(body)}\n</clew-{name}>"
