import json
import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clew.ledger.calls import read_call
from clew.ledger.shell import COMMANDS_READ, commands, parse
from clew.store.step import Call

seeded = settings(derandomize=True, database=None, deadline=None)
WRAPPERS = ["", "A=1 ", "sudo -u app ", "timeout -s KILL 5 ", "env -i B=2 ", "nice -n 3 ", "xargs -n 1 ", "nohup nice "]
SETTINGS = [
    "{}",
    "({})",
    "{{ {}; }}",
    "for f in a b; do {}; done",
    "while {}; do A=1; done",
    'A="$({})"',
    "{} > /dev/null 2>&1",
    "{} <<'END'\nrm -r 'x\nEND-\nEND\nA=1",
]
PIECES = [
    *"'\"\\;|&<>()#`{}\n \0é",
    "<<E",
    "E",
    "$(",
    "${",
    "rm",
    "a=b",
    "sudo",
    "bash -c",
    "if",
    "cd",
    "find -exec",
    "mv a",
]

argvs = st.lists(st.text("ab é$#;|&<>\"'\n(", max_size=6), max_size=4).map(lambda words: ["run", *words])


@st.composite
def statements(draw):
    """A command's words, and a statement that runs it."""
    argv = draw(argvs)
    typed = draw(st.sampled_from(WRAPPERS)) + shlex.join(argv)
    if draw(st.booleans()):
        typed = shlex.join(["bash", "-c", typed])
    return argv, draw(st.sampled_from(SETTINGS)).format(typed)


@seeded
@given(st.lists(statements(), min_size=1, max_size=3), st.sampled_from([" && ", " || ", "; ", "\n", " | "]))
def test_a_script_gives_back_the_commands_that_it_was_made_of(made, join):
    script = join.join(statement for _, statement in made)
    assert [[one.program, *one.words] for one in commands(script)] == [argv for argv, _ in made]


@seeded
@given(st.lists(st.sampled_from(PIECES)).map(" ".join) | st.lists(st.sampled_from(PIECES)).map("".join))
def test_any_script_can_be_read(script):
    action = read_call(Call("c", "bash", json.dumps({"command": script})))
    assert action.purpose and action.identity and "\n" not in action.description
    assert not (action.looks and (action.changed or action.jobs))
    assert all(one.then for one in action.commands)


@pytest.mark.parametrize("piece", ["a|", ")", "a=(", "$(", "<<E\n", "a && ", "sudo ", "bash -c ", "<a> ", "`a` "])
def test_the_start_of_a_huge_script_is_read(piece):
    found = parse("git push\n" + piece * 100_000)
    assert found.commands[0].text == "git push"
    assert len(found.commands) <= COMMANDS_READ


def test_a_long_here_document_does_not_hide_what_follows_it():
    assert commands("cat > a.py <<E\n" + "f(x) | g(y)\n" * 10_000 + "E\ngit push")[-1].text == "git push"


def test_a_script_is_split_around_quotes_and_here_documents():
    script = "cat <<'E' > a.py && X=1 timeout 5 python a.py 2>&1 | head\nrm b; 'c\nE\necho 'x; y' # z"
    assert [(one.text, one.outputs, one.body.strip()) for one in commands(script)] == [
        ("cat", ("a.py",), "rm b; 'c"),
        ("python a.py", (), ""),
        ("head", (), ""),
        ("echo x; y", (), ""),
    ]
