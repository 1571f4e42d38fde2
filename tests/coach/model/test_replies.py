import pytest
from hypothesis import given
from hypothesis import strategies as st

from clew.coach.advisor_prompt import CoachCall, read_reply, written

NUMBERS = st.lists(st.integers(1, 9999), min_size=1, max_size=3, unique=True).map(tuple)
WORDS = st.from_regex(r"[a-z][!-~]{0,9}( [!-~]{1,9}){0,4}", fullmatch=True)
EDITS = st.builds(CoachCall, st.sampled_from(["status", "knowledge", "procedure"]), NUMBERS, WORDS) | st.builds(
    CoachCall, st.just("delete"), st.tuples(st.integers(1, 9)), st.just("")
)


@given(st.lists(EDITS, max_size=3))
def test_what_is_written_reads_back(calls):
    assert read_reply(written(calls, "bank"), "bank") == calls


@given(
    st.lists(st.sampled_from(["remind", "status", " ", "[", "]", "4", "9" * 30, ",", "\n", "x"]) | st.text(max_size=3))
)
def test_any_reply_is_a_cited_reminder_or_nothing(pieces):
    calls = read_reply("".join(pieces), "remind")
    assert not calls or (len(calls) == 1 and calls[0].tool == "remind" and calls[0].numbers and calls[0].text)


@pytest.mark.parametrize(
    "reply",
    ["Remind: [4, 6] it failed", "```\nremind [4][6] it failed\n```", "<think>hm</think>\r\nremind [4] [6] it failed"],
)
def test_a_models_habits_are_forgiven(reply):
    assert read_reply(reply, "remind") == [CoachCall("remind", (4, 6), "it failed")]


@pytest.mark.parametrize("reply", ["remind [step] the fact", "status [4] stuck", "silent\nremind [4] x", "remind [4]"])
def test_anything_else_is_not_a_reply(reply):
    assert read_reply(reply, "remind") is None
