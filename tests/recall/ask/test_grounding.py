import pytest

from clew.errors import BadOutput
from clew.recall.inquiry import Reply, check

SHOWN = {"a.md": "Ana runs v3.1.4 on postgres from conf/app.toml, with a 30s timeout and 1,000 rows. 数据在上海。"}


@pytest.mark.parametrize(
    ("question", "answer"),
    [
        ("Which version?", "Version 3.1.4 [a.md]."),
        ("What is the timeout?", "The timeout is 30."),
        ("How many rows?", "1000 rows"),
        ("Who runs it?", "Ana does."),
        ("Is it postgres?", "Yes."),
        ("Is it postgres or mysql?", "postgres"),
        ("数据在哪里？", "数据在上海。"),
    ],
)
def test_what_the_source_says_passes(question, answer):
    assert check(Reply(answer, ["[a.md]"]), question, SHOWN) is None


@pytest.mark.parametrize(
    ("question", "answer"),
    [
        ("Which version?", "3.1"),
        ("How many rows?", "100 rows"),
        ("Who runs it?", "Bruno runs it on postgres with a timeout."),
        ("Which file?", "It runs from conf/app.yaml."),
        ("Which database?", "The database is mysql."),
        ("Which database?", "Which database?"),
        ("Which database?", "Yes."),
        ("Which database?", "postgres " * 500),
    ],
)
def test_what_it_does_not_say_is_refused(question, answer):
    with pytest.raises(BadOutput):
        check(Reply(answer, ["a.md"]), question, SHOWN)
