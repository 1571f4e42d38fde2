import pytest

from clew.recall.answer_cache import equivalent, family


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("Which port does staging use?", "what port does Staging use"),
        ("Which port does staging use?", "Could you please tell me which port staging uses?"),
        ("What’s the staging port?", "What is staging port, please?"),
        ("Why doesn't the build cache?", "why does not the build cache"),
        ("How many replicas does staging have?", "Remind me how many replicas staging has."),
        ("预发布环境用哪个端口？", "预发布环境用哪个端口"),
    ],
)
def test_wording_that_changes_nothing_is_passed_over(one, other):
    assert equivalent(one, other) and equivalent(other, one)
    assert family(one) == family(other)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("Which port does staging use?", "Which port does production use?"),
        ("Which port does staging use?", "Which port does staging not use?"),
        ("Which port does staging use?", "Which port did staging use?"),
        ("Which port did staging use before?", "Which port did staging use?"),
        ("Who owns billing?", "Who owned billing?"),
        ("Who changed the port?", "Why changed the port?"),
        ("When was it moved?", "Where was it moved?"),
        ("Does A call B?", "Does B call A?"),
        ("What does billing call?", "What calls billing?"),
        ("What is plan A?", "What is plan?"),
        ("Is 3.1 supported?", "Is 3.11 supported?"),
        ("Is the offset -1?", "Is the offset 1?"),
        ("Do we use C++?", "Do we use C#?"),
        ("Do we allow http?", "Do we allow https?"),
        ("What does -p do?", "What does -P do?"),
        ("Who pays US?", "Who pays us?"),
        ("Who does the review?", "Who reviews?"),
        ("the", "?"),
    ],
)
def test_a_different_question_never_collides(one, other):
    assert not equivalent(one, other) and not equivalent(other, one)
