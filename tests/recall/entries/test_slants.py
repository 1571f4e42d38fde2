import pytest
from notes import write


@pytest.mark.parametrize(
    ("text", "wrong", "right"),
    [
        ("Alice manages Bob.", "Who manages Alice?", "Who manages Bob?"),
        ("Alice manages Bob.", "Who does Bob manage?", "Who does Alice manage?"),
        (
            "The billing service calls the auth service.",
            "Which service calls the billing service?",
            "Which service calls the auth service?",
        ),
        ("Staging uses port 5433.", "Which port does staging not use?", "Which port does staging use?"),
        ("Tom used to own the search service.", "Who owns the search service?", None),
        ("If the primary fails, the replica uses port 7000.", "Which port does the primary use?", None),
        ("~~Staging uses port 1111.~~", "Which port does staging use?", None),
        (
            "<<<<<<< ours\nStaging uses port 1.\n=======\nIt is gone.\n>>>>>>> theirs",
            "Which port does staging use?",
            None,
        ),
    ],
)
def test_a_statement_with_the_questions_words_and_another_meaning_is_only_evidence(memory, home, text, wrong, right):
    write(home, "a/b/c.md", text)
    answer = memory.ask(wrong)
    assert not (answer.covered and answer.confident)
    assert right is None or (memory.ask(right).text, memory.ask(right).confident) == (text, True)
