"""Point a command's clients at proxies. Each provider gets its own, so no key goes anywhere new."""

import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import PurePath

from clew.errors import ClewError
from clew.integrations.http_server import LOOPBACK

OLLAMA_PORT = 11434
_OPENAI = ("OPENAI_BASE_URL", "OPENAI_API_BASE")  # the OpenAI SDKs', and LiteLLM's and LangChain's
logger = logging.getLogger("clew")


def redirected(
    command: Sequence[str], environment: Mapping[str, str], upstream: str | None, proxy_for: Callable[[str], str]
) -> tuple[list[str], dict[str, str]]:
    """The command and its environment. `proxy_for` starts a proxy for an upstream, and returns its base URL."""
    program, given = PurePath(command[0]).stem, environment.get
    own = upstream if program == "claude" else None
    openai = proxy_for(upstream or next(filter(None, map(given, _OPENAI)), "https://api.openai.com/v1"))
    others = {
        "ANTHROPIC_BASE_URL": own or given("ANTHROPIC_BASE_URL") or "https://api.anthropic.com",
        "OLLAMA_HOST": _ollama_url(given("OLLAMA_HOST", "")),
    }
    changes = dict.fromkeys(_OPENAI, openai) | bypassing(environment, LOOPBACK)
    for variable, url in others.items():
        try:
            changes[variable] = proxy_for(url).removesuffix("/v1")
        except ClewError as error:  # the command may well not use this provider
            logger.warning("%s is left as it is, and its requests get no memory: %s", variable, error)
    changes["CLAUDE_CODE_GATEWAY_HINT_HEADERS"] = "1"  # so that it says which of its requests are side calls
    options = ["-c", f'openai_base_url="{openai}"'] if program == "codex" else []  # it reads no variable
    return [command[0], *options, *command[1:]], {**environment, **changes}


def bypassing(environment: Mapping[str, str], host: str) -> dict[str, str]:
    """The variables that keep a command's requests to a host from the user's HTTP proxy."""
    direct = environment.get("no_proxy") or environment.get("NO_PROXY")
    direct = direct if direct == "*" else ",".join(filter(None, [direct, host]))  # "*" works only alone
    return dict.fromkeys(("NO_PROXY", "no_proxy"), direct)


def _ollama_url(host: str) -> str:
    """Ollama's variable may lack the scheme, the host or the port, and a server's often says to listen everywhere."""
    if "://" in host:
        return host
    address, slash, path = host.strip().partition("/")
    name, _, port = address.rpartition(":") if address.rpartition(":")[2].isdigit() else (address, "", "")
    return f"http://{'127.0.0.1' if name in ('', '0.0.0.0') else name}:{port or OLLAMA_PORT}{slash}{path}"
