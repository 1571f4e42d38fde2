import pytest

from clew.integrations.proxy.environment import redirected


def redirect(*command, upstream=None, **environment):
    return redirected(command, environment, upstream, lambda url: f"proxy({url})/v1")


def test_each_provider_keeps_its_own_upstream():
    _, environment = redirect("python", upstream="http://one/v1", ANTHROPIC_BASE_URL="http://two")
    assert environment["OPENAI_BASE_URL"] == "proxy(http://one/v1)/v1"
    assert environment["ANTHROPIC_BASE_URL"] == "proxy(http://two)"


def test_the_upstream_of_claude_is_anthropics():
    assert redirect("/opt/claude", upstream="http://one")[1]["ANTHROPIC_BASE_URL"] == "proxy(http://one)"


def test_codex_is_told_by_an_option():
    command, _ = redirect("codex", "exec", upstream="http://one/v1")
    assert command == ["codex", "-c", 'openai_base_url="proxy(http://one/v1)/v1"', "exec"]


@pytest.mark.parametrize(
    ("host", "url"),
    [
        ("", "http://127.0.0.1:11434"),
        ("0.0.0.0", "http://127.0.0.1:11434"),
        (":8000", "http://127.0.0.1:8000"),
        ("box:8000/path", "http://box:8000/path"),
        ("[::1]", "http://[::1]:11434"),
        ("https://box", "https://box"),
    ],
)
def test_ollamas_host_is_read_as_its_clients_read_it(host, url):
    assert redirect("python", OLLAMA_HOST=host)[1]["OLLAMA_HOST"] == f"proxy({url})"
