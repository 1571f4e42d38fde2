from html.parser import HTMLParser

from hypothesis import given
from hypothesis import strategies as st

from clew.ui.viewer.render import Links
from clew.ui.viewer.render import markdown as render_markdown

PIECES = [
    *("<script>", "</script>", "<img src=x onerror=y>", "<!--", "-->", '"', "'", "&lt;", "\n", "\n\n", " ", "`", "```"),
    *("[", "]", "(", ")", "![a]", "[a]", "[[", "]]", "|", "|-:|", "# ", "r:1", "x.md", "<", ">", ": "),
    *("javascript:alert(1)", "data:text/html,x", "http://elsewhere.test/a", "//elsewhere.test", " onclick=y"),
]
TAGS = {"p", "a", "em", "strong", "s", "code", "pre", "span", "br", "hr", "ul", "ol", "li", "blockquote"}
TAGS |= {"h2", "h3", "h4", "h5", "h6", "table", "thead", "tbody", "tr", "th", "td"}


class Inspector(HTMLParser):
    def handle_starttag(self, tag, attrs):
        assert tag in TAGS and dict(attrs).keys() <= {"href", "title", "rel", "class", "start"}
        assert dict(attrs).get("href", "./").startswith(("./", "http://"))


@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join))
def test_any_text_gives_markup_that_runs_and_fetches_nothing(text):
    Inspector().feed(render_markdown(text, "a/b/c.md", Links(lambda run: True)))


def test_refs_and_links_lead_into_the_viewer_and_a_port_is_no_ref():
    html = render_markdown("See r:7, [that](../d/e.md) and localhost:5433.", "a/b/c.md", Links({"r"}.__contains__))
    assert html.count("<a ") == 2 and "./step?ref=r:7" in html and "./entry?ref=a/d/e.md" in html
