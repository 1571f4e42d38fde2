from hypothesis import given
from hypothesis import strategies as st

from clew.recall.passages import PASSAGE_LENGTH, passages
from clew.store.step import Step, Text
from clew.words import LINE_LIMIT, lines, names, sentences, terms

texts = st.lists(st.text(max_size=20) | st.sampled_from(["x" * 500, "a b. " * 150, "\n\n", "句。"])).map("".join)


def bare(pieces):
    return "".join("".join(pieces).split())


@given(texts)
def test_splitting_loses_nothing_and_keeps_to_its_limits(text):
    pieces = [passage.text for passage in passages(Step("r:1", "user", (Text(text),), ""))]
    assert bare(lines(text)) == bare(sentences(text)) == bare(pieces) == bare(text)
    assert all(len(line) <= LINE_LIMIT for line in lines(text))
    assert all(len(piece) <= PASSAGE_LENGTH for piece in pieces)


def test_terms_meet_across_inflection_case_and_identifier_style():
    assert set(terms("Retrying the wrappers")) == set(terms("retry wrapper")) < set(terms("retryWrapper"))
    assert set(terms("端口")) < set(terms("数据库端口是多少"))
    assert terms("हिन्दी") == ["हिन्दी"]


def test_names_are_what_must_be_spelt_exactly():
    text = "Then open src/app.py, call getUser or get_user for order NM1VX1, and re-run it."
    assert names(text) == {"src/app.py", "getUser", "get_user", "NM1VX1"}
