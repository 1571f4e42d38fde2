"""Does this replace that? One table of model-labelled cases, and the entry points that must agree on it."""

import random

import pytest
from histories import TASK, agent, call, ledger_of, user

from clew.ledger.supersession import Confidence, Inquiry, are_siblings, compare, contradicts, gist, replaces
from clew.words import terms

REPLACED = [
    ("The release branch is release-2.4.", "Correction: the release branch is release-2.5."),
    ("The build takes 5 minutes.", "The build takes 9 minutes."),
    ("Staging uses port 5433.", "Staging uses port 6000."),
    ("Staging uses port 5433.", "Staging now uses port 6000."),
    ("The upload limit is 20 MB for guests.", "Raise the upload limit to 50 MB."),
    ("The on-call lead is Maria.", "The on-call lead is Chen."),
    ("Releases go out on Tuesdays.", "Releases go out on Thursdays."),
    ("Cache the sessions in Redis.", "Cache the sessions in Memcached instead of Redis."),
    ("My zip code is 98178.", "Sorry, my zip code is actually 98187."),
    ("Staging uses TLS.", "Staging does not use TLS."),
    ("Always squash commits.", "Never squash commits."),
    ("Always squash the commits.", "From now on, don't squash the commits."),
]
BOTH_HOLD = [
    ("Staging uses port 5433.", "Production uses port 5432."),
    ("Staging uses port 5433.", "Staging uses Postgres 16."),
    ("Staging uses port 5433.", "Does staging use port 6543?"),
    ("Staging uses Redis.", "Staging uses Postgres."),
    ("The staging database uses port 5433.", "The production database uses port 5432."),
    ("The staging database port is 5433.", "The production database port is now 5432."),
    ("Server 1 has 8 GB.", "Server 2 has 8 GB."),
    ("Fixed bug 12 in the parser.", "Fixed bug 13 in the parser."),
    ("Now look at the totals of invoice 58.", "Now look at the totals of invoice 59."),
    ("Run unit tests on shard 2.", "Run unit tests on shard 3."),
    ("The cache is not a problem.", "No problem!"),
    ("No worries, Sam.", "No worries, Evan."),
    ("The limit is 1.5 seconds for hooks.", "The limit is 5.1 seconds for jobs."),
    ("The firewall allows port 80.", "The firewall allows port 443."),
    ("My sister lives in Paris.", "Her sister lives in Rome."),
    ("Never push to the main branch.", "Actually, push the docs to the preview branch."),
    ("Always run the unit tests before you commit.", "Sorry, run the unit tests again."),
    ("Alice's phone extension is 4411.", "No, I asked for Bob's phone extension."),
]
CASES = [(*pair, True) for pair in REPLACED] + [(*pair, False) for pair in BOTH_HOLD]


@pytest.mark.parametrize(("old", "new", "expected"), CASES)
def test_the_judge_is_sure_only_of_a_replacement(old, new, expected):
    assert replaces(old, new) == expected


@pytest.mark.parametrize(("old", "new", "expected"), CASES)
def test_compose_recall_and_remember_agree(memory, old, new, expected):
    ledger = ledger_of(memory, [agent("Ready."), user(old), agent("Noted."), user(new)])
    [hit] = [hit for hit in memory.recall(f"{old} {new}", kind="user") if hit.ref == "r:4"]
    memory.remember(old)
    status = memory.remember(new).status
    assert (f"{old} (superseded by r:6)" in ledger, hit.superseded_by == "r:6", status == "updated") == (expected,) * 3


@pytest.mark.parametrize(
    ("old", "new", "command", "expected"),
    [
        (*REPLACED[0], "git push origin release-2.4", True),
        (*REPLACED[2], "psql -p 5433", True),
        ("Redis listens on 6379.", "Redis has moved to 6380.", "redis-cli -p 6379 ping", True),
        ("Look at src/a.py for the parser.", "Look at src/b.py for the parser.", "python src/a.py", False),
        (*BOTH_HOLD[0], "psql -p 5433", False),
        (*BOTH_HOLD[5], "psql -p 5433", False),
    ],
)
def test_the_coach_agrees(memory, old, new, command, expected):
    run = memory.run()
    run.compose([*TASK, agent("Ready."), user(old), agent("Noted."), user(new)])
    assert bool(run.check(call("c", command=command))) == expected


@pytest.mark.parametrize(
    ("new", "unasked", "asked"),
    [
        ("The demo moved to Thursday.", Confidence.PROBABLE, Confidence.SURE),
        ("The demo is Friday morning.", Confidence.RELATED, Confidence.PROBABLE),
        ("Priya will bring the projector for the demo.", Confidence.RELATED, Confidence.RELATED),
        ("The retro moved to Thursday.", Confidence.UNRELATED, Confidence.UNRELATED),
    ],
)
def test_a_question_says_what_the_subject_is(new, unasked, asked):
    old = "The demo is on Tuesday at the office."
    assert (compare(old, new), compare(old, new, Inquiry("When is the demo?"))) == (unasked, asked)


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        ("Indent with tabs.", "Indent with spaces.", True),
        ("Use tabs, not spaces.", "Use spaces, not tabs.", True),
        ("Questions about refunds go to Ann.", "Questions about refunds go to Bob.", True),
        ("Questions about refunds go to Ann.", "Questions about invoices go to Bob.", False),
        ("Never deploy with sudo.", "Never deploy with force.", False),
        ("Always run the linter.", "Run the linter.", False),
    ],
)
def test_two_rules_contradict_each_other_in_either_order(one, other, expected):
    assert contradicts(one, other) == contradicts(other, one) == expected


def test_rules_that_say_the_same_share_a_gist():
    assert gist("Please always run the linter.") == gist("Run the linters") != gist("Never run the linter.")


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [("staging port", "production port", True), ("prod port", "production port", False), ("port", "dev port", False)],
)
def test_things_of_one_kind_are_siblings(one, other, expected):
    assert are_siblings(set(terms(one)), set(terms(other))) == expected


def test_no_sentence_replaces_itself_and_none_is_an_error():
    chance, words = random.Random(0), " ".join(text for case in CASES for text in case[:2]).split()
    words += ["", "(", "§1", "`", "\\", "改为", ":", "="]
    for _ in range(400):
        one, other = (" ".join(chance.choices(words, k=chance.randrange(9))) for _ in range(2))
        assert not replaces(one, one)
        assert compare(one, other, Inquiry(one)) in Confidence and compare(one, other) in Confidence
