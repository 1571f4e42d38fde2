import re
import tomllib
from pathlib import Path

import pytest
from histories import TASK, agent, block, exchange, text, user, work

CASES = tomllib.loads(Path(__file__).with_name("revised.toml").read_text(encoding="utf-8"))


def saying(by, words):
    return [agent("Ready."), user(words)] if by == "user" else exchange("true", "", words)


def view_after(memory, said, question, since=12):
    """Each saying in turn with work between them, and then the question."""
    history = list(TASK)
    for number, (by, words) in enumerate(said, 1):
        history += [*saying(by, words), *work(since if number == len(said) else 8, 100 * number)]
    return memory.run(3000, id="r").compose([*history, agent("Done."), user(question)])


def heading(view, words):
    """What the note says of the quotation that holds these words."""
    quotations = re.split(r"\n(?=\[r:\d+\])", block(view, "note"))
    return next((quotation.splitlines()[0] for quotation in quotations if words in quotation), "")


@pytest.mark.parametrize(("by", "old", "new", "question"), CASES["revisions"])
def test_a_question_brings_the_revision_as_current(memory, by, old, new, question):
    view = view_after(memory, [(by, old), (by, new)], question)
    assert "current" in heading(view, new)
    assert "superseded" in heading(view, old)


@pytest.mark.parametrize(("by", "one", "other", "question"), CASES["look_alikes"])
def test_a_look_alike_supersedes_nothing(memory, by, one, other, question):
    assert "superseded" not in text(view_after(memory, [(by, one), (by, other)], question))


def test_the_last_of_several_revisions_is_the_current_one(memory):
    said = ["The demo is on Tuesday.", "The demo slipped to Thursday.", "The demo is Friday morning."]
    view = view_after(memory, [("user", words) for words in said], "When is the demo?")
    assert ["current" in heading(view, words) for words in said] == [False, False, True]
    assert all("superseded" in heading(view, words) for words in said[:2])


def test_a_revision_among_the_recent_steps_counts(memory):
    said = [("user", "The demo is on Tuesday."), ("agent", "Working."), ("user", "The demo slipped to Thursday.")]
    assert "superseded" in heading(view_after(memory, said, "When is the demo?", since=0), "Tuesday")


@pytest.mark.parametrize("rule", ["Use Helvetica for the invoices.", "The invoices must be in Helvetica."])
def test_the_agent_doing_otherwise_does_not_revise_what_the_user_asked(memory, rule):
    said = [("user", rule), ("agent", "I switched the invoices to Garamond.")]
    assert "superseded" not in text(view_after(memory, said, "Which typeface do the invoices have?"))
