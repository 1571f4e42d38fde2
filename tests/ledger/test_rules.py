"""Is this a standing rule? One table of model-labelled cases, and the entry points that must agree on it."""

import random

import pytest
from histories import TASK, agent, call, ledger_of, user

from clew.ledger.bans import Ban
from clew.ledger.rules import Firmness, Teaching, is_rule, read_rule, rules_in, teachings

PASSING, REMARK, LIKELY, SURE = Firmness
# A sentence, how firmly it holds in other runs, whether it stands in this one, and what it forbids.
CASES = [
    ("Never push to main.", SURE, True, [Ban("push", ("main",))]),
    ("From now on, use uv instead of pip.", SURE, True, [Ban("use", ("pip",))]),
    ("Leave the migrations folder alone.", LIKELY, True, [Ban("touch", ("migrations",))]),
    (
        "Don't edit or delete schema.sql.",
        LIKELY,
        True,
        [Ban("change", ("schema.sql",)), Ban("remove", ("schema.sql",))],
    ),
    ("Only edit files in src/.", LIKELY, True, [Ban("stray", ("src/",))]),
    ("Don't commit yet.", PASSING, True, [Ban("commit", ())]),
    ("We use tabs in this repo.", SURE, True, []),
    ("Before you commit, always run the linter.", SURE, True, []),
    ("The staging database listens on port 5433.", LIKELY, False, []),
    ("The header is blue.", REMARK, False, []),
    ("I only have ten minutes.", PASSING, False, []),
    ("I don't know why it hangs.", PASSING, False, []),
    ("Fix the failing test in parser.py.", PASSING, False, []),
]


@pytest.mark.parametrize(("sentence", "firmness", "stands", "bans"), CASES)
def test_a_sentence_is_read_for_how_long_it_holds_and_what_it_forbids(sentence, firmness, stands, bans):
    rule = read_rule(sentence)
    assert (rule.firmness, is_rule(sentence), list(rule.bans)) == (firmness, stands, bans)
    assert bool(rules_in(sentence)) == (firmness > PASSING)


@pytest.mark.parametrize(("sentence", "stands"), [(case[0], case[2]) for case in CASES])
def test_a_cut_keeps_what_stands_ahead_of_later_asks(memory, sentence, stands):
    later = [one for n in range(60) for one in (agent("Done."), user(f"Now look at the totals of invoice number {n}."))]
    asks = ledger_of(memory, [agent("Ready."), user(sentence), *later], 2000)
    assert ("- [r:4] " in asks.partition("## The user's rules")[2].partition("\n\n")[0]) == stands


@pytest.mark.parametrize(
    ("sentence", "command"),
    [(CASES[0][0], "nice git push origin main"), (CASES[1][0], "pip install rich"), (CASES[2][0], "rm -r migrations")],
)
def test_the_coach_guards_what_a_rule_forbids(memory, sentence, command):
    run = memory.run()
    run.compose([*TASK, agent("Ready."), user(sentence)])
    assert sentence in run.check(call("c", command=command)).text


@pytest.mark.parametrize(
    ("later", "expected"),
    [
        ("You can edit the migrations now.", True),
        ("Update the migrations.", True),
        ("Add a test for the migrations.", False),
        ("I said don't edit the migrations.", False),
    ],
)
def test_a_ban_is_lifted_by_leave_or_by_an_order(later, expected):
    assert Ban("touch", ("migrations",)).is_lifted_by(later) == expected


@pytest.mark.parametrize(
    ("message", "reply", "expected"),
    [
        ("Please always run the linter.", None, [Teaching("always run the linter.", False, True)]),
        ("No, refunds go to the billing team.", "Sent.", [Teaching("refunds go to the billing team.", True, True)]),
        ("I prefer the aisle seat.", "Which seat would you like?", []),
        ("Remember that my card ends in 4411.", None, []),
        ("No, this one is wrong.", "Done.", []),
    ],
)
def test_only_what_could_be_given_to_anyone_is_taught(message, reply, expected):
    assert list(teachings(message, reply)) == expected


def test_any_words_are_read_and_a_ban_names_only_what_was_said():
    chance, words = random.Random(0), " ".join(case[0] for case in CASES).split()
    words += ["", ",", "or", "force", "—", "(", "`", "不要", "\n"]
    for _ in range(600):
        text = " ".join(chance.choices(words, k=chance.randrange(10)))
        assert all(word in f"force {text}" for ban in read_rule(text).bans for word in ban.object)
        assert all(rule.firmness > PASSING for rule in rules_in(text))
