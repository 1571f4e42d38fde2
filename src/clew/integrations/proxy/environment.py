"""Point a command's clients at proxies. Each provider gets its own, so no key goes anywhere new."""

import logging
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import PurePath

from clew.errors import ClewError
from clew.integrations.agents import AGENTS
from clew.integrations.agents.agent import Agent
from clew.integrations.http_server import LOOPBACK

POLL_SECONDS = 0.05  # between checks on a wrapped command
OLLAMA_PORT = 11434
_OPENAI = ("OPENAI_BASE_URL", "OPENAI_API_BASE")  # the OpenAI SDKs', and LiteLLM's and LangChain's
logger = logging.getLogger("clew")


def redirected(
    command: Sequence[str], environment: Mapping[str, str], upstream: str | None, proxy_for: Callable[[str], str]
) -> tuple[list[str], dict[str, str]]:
    """Return the command and its environment. `proxy_for` starts a proxy for an upstream, and gives its base URL."""
    agent = next((one for one in AGENTS.values() if one.program == PurePath(command[0]).stem), Agent())
    given = environment.get
    own = upstream if agent.protocol == "anthropic" else None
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
    for one in AGENTS.values():
        changes |= one.wrap_variables
    return [command[0], *agent.wrap_options(openai), *command[1:]], {**environment, **changes}


def bypassing(environment: Mapping[str, str], host: str) -> dict[str, str]:
    """Return the variables that keep a command's requests to a host from the user's HTTP proxy."""
    direct = environment.get("no_proxy") or environment.get("NO_PROXY")
    direct = direct if direct == "*" else ",".join(filter(None, [direct, host]))  # "*" works only alone
    return dict.fromkeys(("NO_PROXY", "no_proxy"), direct)


def _ollama_url(host: str) -> str:
    """Return $OLLAMA_HOST as a URL. It may lack the scheme, the host or the port, or say to listen everywhere."""
    if "://" in host:
        return host
    address, slash, path = host.strip().partition("/")
    name, _, port = address.rpartition(":") if address.rpartition(":")[2].isdigit() else (address, "", "")
    return f"http://{'127.0.0.1' if name in ('', '0.0.0.0') else name}:{port or OLLAMA_PORT}{slash}{path}"


def run_wrapped(command: list[str], environment: dict[str, str]) -> int:
    """Run a command to its end, and return its exit status as a shell would."""
    if sys.platform == "win32":  # where npm's programs, such as `claude`, are .cmd files that Popen does not look for
        command = [shutil.which(command[0]) or command[0], *command[1:]]
    signal.signal(signal.SIGINT, lambda *_: None)  # the child gets Ctrl-C too, and may want to carry on
    stops: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: stops.append(number))
    try:
        child = subprocess.Popen(command, env=environment)
    except OSError as error:
        logger.error("cannot run %s: %s", command[0], error.strerror)
        return 127
    while (status := child.poll()) is None:  # a plain wait would sleep through a signal that another thread took
        if stops and stops.pop():
            child.terminate()
        time.sleep(POLL_SECONDS)
    return status if status >= 0 else 128 - status
