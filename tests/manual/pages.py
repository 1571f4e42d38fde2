"""The README and the docs, as Markdown's own parser sees them."""

from functools import cache
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

CHECKOUT = Path(__file__).parents[2]
PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]


@cache
def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def inline(page, *kinds):
    return [child for token in tokens(page) for child in token.children or () if child.type in kinds]


def blocks(page, *languages):
    return [token for token in tokens(page) if token.type == "fence" and token.info in languages]


def each_block(*languages):
    """Parameters for a test: a block's page and its text."""
    return [
        pytest.param(page, block.content, id=f"{page.name}:{block.map[0] + 1}")
        for page in PAGES
        for block in blocks(page, *languages)
    ]
