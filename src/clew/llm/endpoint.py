"""Where a spec points, and which key may go there."""

from dataclasses import dataclass, field
from urllib.parse import urlsplit

from clew.errors import ModelUnavailable
from clew.trace.settings import api_key

KEY = "CLEW_LLM_KEY"
# Spelt out, as the SDKs would read $OPENAI_BASE_URL, which `clew wrap` points at Clew's own proxy.
ADDRESSES = {"openai": "https://api.openai.com/v1", "anthropic": "https://api.anthropic.com"}
_FORMS = "write $CLEW_LLM as URL#MODEL, openai:MODEL, anthropic:MODEL or anthropic:URL#MODEL"
_SCHEMES = ("http://", "https://")


@dataclass(frozen=True)
class Endpoint:
    name: str  # fit to show and to record
    provider: str  # whose protocol it speaks
    model: str
    url: str
    official: bool = False  # at the provider's own address
    query: str = field(default="", repr=False)
    key: str = field(default="", repr=False)


def parse_spec(spec: str) -> Endpoint:
    """No complaint quotes the spec, which may hold a secret."""
    provider, _, rest = ("openai", "", spec) if spec.startswith(_SCHEMES) else spec.partition(":")
    if provider not in ADDRESSES or not rest or not spec.isprintable():
        raise ModelUnavailable(f"cannot tell which language model is meant; {_FORMS}")
    if rest.startswith(_SCHEMES):
        return _at_address(provider, rest)
    if "#" in rest or "://" in rest:
        raise ModelUnavailable(f"the language model's address must start with http:// or https://; {_FORMS}")
    usual = f"{provider.upper()}_API_KEY"
    if not (key := api_key(KEY) or api_key(usual)):
        raise ModelUnavailable(f"{provider} needs a key; set ${KEY} or ${usual}")
    return Endpoint(spec, provider, rest, ADDRESSES[provider], official=True, key=key)


def _at_address(provider: str, address: str) -> Endpoint:
    try:
        parts = urlsplit(address)
        host, _ = parts.hostname, parts.port
    except ValueError:
        host = None
    if not host or not parts.fragment:
        raise ModelUnavailable(f"the language model's address needs a host, a sound port and a model; {_FORMS}")
    if "@" in parts.netloc:
        raise ModelUnavailable(f"the language model's address holds a password; give the key in ${KEY} instead")
    path = parts.path.rstrip("/").removesuffix("/chat/completions")
    if provider == "anthropic":  # its SDK adds both
        path = path.removesuffix("/messages").removesuffix("/v1")
    url = f"{parts.scheme}://{parts.netloc}{path}"
    name = f"{provider}:{url}#{parts.fragment}".removeprefix("openai:")
    return Endpoint(name, provider, parts.fragment, url, query=parts.query, key=api_key(KEY))


def missing_extra() -> ModelUnavailable:
    return ModelUnavailable("language models need the `llm` extra; run: pip install 'clew-memory[llm]'")
