"""An entry's text as HTML."""

import posixpath
import re
from collections.abc import Sequence
from html import escape
from urllib.parse import unquote

from markdown_it import MarkdownIt
from markdown_it.renderer import RendererHTML
from markdown_it.token import Token
from markupsafe import Markup

from clew.library.refs import target_of
from clew.ui.viewer.render import Links, address

_WIKI = re.compile(r"\[\[([^\[\]\n]{1,300})\]\]")
_COMMENT = re.compile(r"^<!--[^\n]{0,300}-->$", re.MULTILINE)
_OUTSIDE = re.compile(r"https?://|mailto:", re.IGNORECASE)
Tokens = Sequence[Token]


def rendered(text: str, ref: str, links: Links) -> Markup:
    """Raw HTML is shown as text. An image is shown as its address, since fetching it would tell its host."""
    parser = MarkdownIt("js-default")
    tokens = parser.parse(_COMMENT.sub("", text))
    for token in tokens:
        token.attrs.pop("style", None)  # a column's alignment; the pages allow no inline style
        if token.type.startswith("heading"):  # one level down, under the page's own
            token.tag = f"h{min(int(token.tag[1]) + 1, 6)}"
    return Markup(_Renderer(ref, links).render(tokens, parser.options, {}))


class _Renderer(RendererHTML):
    """Each public method renders the tokens of its name."""

    def __init__(self, ref: str, links: Links) -> None:
        super().__init__()
        self._ref, self._links, self._in_link = ref, links, False

    def image(self, tokens: Tokens, idx: int, options: object, env: object) -> str:
        name, source = escape(tokens[idx].content), escape(str(tokens[idx].attrs["src"]))
        return f'<span class="image">image: {name} <code>{source}</code></span>'

    def link_open(self, tokens: Tokens, idx: int, options: object, env: object) -> str:
        target, self._in_link = str(tokens[idx].attrs["href"]), True
        if _OUTSIDE.match(target):
            return f'<a href="{escape(target)}" title="{escape(target)}" rel="noopener noreferrer" class="outside">'
        path = unquote(target.partition("#")[0])
        ref = posixpath.normpath(posixpath.join(posixpath.dirname(self._ref), path))
        return f'<a href="{escape(address("entry", ref=ref))}">' if path.endswith(".md") else "<a>"

    def link_close(self, tokens: Tokens, idx: int, options: object, env: object) -> str:
        self._in_link = False
        return "</a>"

    def text(self, tokens: Tokens, idx: int, options: object, env: object) -> str:
        if self._in_link:
            return escape(tokens[idx].content)
        parts = enumerate(_WIKI.split(tokens[idx].content))
        return "".join(_wiki(part) if place % 2 else self._links.within(part) for place, part in parts)


def _wiki(name: str) -> str:
    return f'<a href="{escape(address("entry", ref=target_of(name)))}">{escape(name.rpartition("|")[2])}</a>'
