import json
import re
import runpy
import tomllib
from itertools import pairwise
from urllib.parse import unquote, urlsplit

import pytest
import yaml
from manual.pages import CHECKOUT, PAGES, each_block, inline, tokens

from clew.ui.cli import COMMANDS


def anchors(page):
    """As GitHub makes them."""
    found = []
    for opening, heading in pairwise(tokens(page)):
        if opening.type == "heading_open":
            words = "".join(child.content for child in heading.children)
            found.append(re.sub(r"[^\w -]", "", words.lower()).replace(" ", "-"))
    return {name + (f"-{count}" if count else "") for name in found for count in range(found.count(name))}


def links(page):
    for token in inline(page, "link_open", "image"):
        link = urlsplit(token.attrs.get("href") or token.attrs["src"])
        if not link.scheme:
            yield (page.parent / unquote(link.path)).resolve() if link.path else page, unquote(link.fragment)


def test_every_link_leads_to_a_file_and_a_heading():
    broken = [
        f"{page.name}: {target.name}#{anchor}"
        for page in PAGES
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert not broken


def test_every_page_is_linked_from_another():
    linked = {target for page in PAGES for target, _ in links(page) if target != page}
    assert not [page.name for page in PAGES[1:] if page.resolve() not in linked]


def test_the_reference_is_what_the_commands_say():
    script = runpy.run_path(str(CHECKOUT / "docs/reference.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["reference"](), "run `make docs`"


def test_every_command_is_given_a_page():
    named = {token.content.split()[0] for token in inline(CHECKOUT / "docs/getting-started.md", "code_inline")}
    assert not COMMANDS.keys() - named


@pytest.mark.parametrize(
    ("language", "load"), [("toml", tomllib.loads), ("json", json.loads), ("yaml", yaml.safe_load)]
)
def test_settings_and_data_load(language, load):
    for block in each_block(language):
        assert load(block.values[1]), block.id
