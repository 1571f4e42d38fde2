import json
import tomllib

from hypothesis import given
from hypothesis import strategies as st

from clew.integrations.agents import json_text
from clew.integrations.agents.settings import TomlMcpEntry

words = st.text('ab/*"\\{}[],: é', max_size=5)
values = st.recursive(
    st.none() | st.integers() | words,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(words, inner, max_size=2),
)
gaps = st.sampled_from(["", " ", "\n", "\r\n\t", "\n    ", ' // a "note",\n  ', "/* } */", "/*\n*/\n"])


@given(st.dictionaries(words, values, max_size=3), values, st.data())
def test_json_gains_one_value_and_loses_it_again_to_the_byte(settings, value, data):
    pieces = json.JSONEncoder(ensure_ascii=False).iterencode(settings)
    text = "".join(piece + data.draw(gaps) for piece in (pieces if settings else "{}"))
    longer = json_text.put(text, ("new", "list", 0), value)
    assert json_text.read(longer) == settings | {"new": {"list": [value]}}
    assert json_text.remove(longer, ("new",)) == text
    for key in settings:
        assert json_text.read(json_text.remove(text, (key,))) == {k: v for k, v in settings.items() if k != key}


@given(
    st.lists(st.sampled_from(["", "# note", "a = 1", "[t]", "[mcp_servers.db]", "b = [\n[1],\n]"]), unique=True),
    st.sampled_from(["\n", "\r\n"]),
    words,
)
def test_toml_gains_one_table_and_loses_it_again_to_the_byte(rows, ending, note):
    text = "\n".join(rows).replace("\n", ending)
    entry = TomlMcpEntry(("mcp_servers",), {"note": note})
    longer = entry.put(text)
    assert tomllib.loads(longer)["mcp_servers"]["clew"]["note"] == note
    assert entry.remove(longer, ()) == text
