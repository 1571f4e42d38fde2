"""Reading a spec's file."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from clew.errors import ClewError
from clew.workshop.spec.schema import load_spec

KEYS = st.sampled_from(["name", "agent", "window", "callable", "candidates", "start", "settings", "oracle", ""])
VALUES = st.one_of(st.integers(), st.text(max_size=3), st.just({}), st.just([]))
PIECES = st.sampled_from([*'[]{}=.,\n"1', "name", "name='s'\n", "agent", "tasks"])


@given(st.lists(PIECES).map("".join), st.dictionaries(st.lists(KEYS, min_size=1).map(".".join), VALUES, max_size=2))
def test_any_text_and_any_changes_give_a_spec_or_one_line(tmp_path_factory, text, changes):
    (file := tmp_path_factory.getbasetemp() / "any.toml").write_text(text)
    try:
        assert load_spec(file, changes).name
    except ClewError as error:
        assert "\n" not in str(error)


def test_a_change_reaches_into_tables_and_keeps_their_other_keys():
    spec = load_spec("replay", {"agent.window": 99, "candidates.start.settings.half_life": 5})
    assert (spec.agent.window, spec.agent.seconds, spec.candidates.start.settings.half_life) == (99, 300, 5)


@pytest.mark.parametrize(("changes", "said"), [({"name": "../x"}, "`name` must be"), ({"name.x": 1}, "under a value")])
def test_a_bad_change_is_named(changes, said):
    with pytest.raises(ClewError, match=said):
        load_spec("replay", changes)
