import pytest
import toy_models

from clew.recall.indexer import embedding

STAGING = "Which port does staging use?"


@pytest.mark.parametrize("others", [0, 2, 29, 400])
@pytest.mark.parametrize("models", [(), ("toy_models:Encoder", "toy_models:Reranker")])
def test_a_plain_fact_is_sure_in_a_library_of_any_size(write, open_search, others, models):
    for number in range(others):
        write(f"infra/services/s{number}.md", f"Service s{number} uses port {7000 + number}.")
    entries = open_search(*models)
    entries.entry_index.sync()
    list(embedding(entries.entry_index.index, toy_models.Encoder()))
    write("infra/db/staging.md", "Staging uses port 5433.")
    before = entries.search(STAGING)
    entries.entry_index.sync()
    list(embedding(entries.entry_index.index, toy_models.Encoder()))
    for found, verdict in (before, entries.search(STAGING)):
        assert (found[0].passage, verdict) == ("Staging uses port 5433.", "sure")
        assert 0.9 < found[0].score < 1
        assert all(other.score < 0.5 for other in found[1:])


@pytest.mark.parametrize(
    ("text", "question"),
    [
        ("Production uses port 5432.", STAGING),
        ("# Production\n\nThe database uses port 5432.", "Which port does the staging database use?"),
        ("Staging runs in Frankfurt. Production uses port 5432.", STAGING),
        ("Staging runs in Frankfurt.\n\nProduction uses port 5432.", STAGING),
        ("# Staging\n\nIt has no database. Production uses port 5432.", STAGING),
        ("Billing runs in Frankfurt; search uses port 9200.", "What is the billing port?"),
        ("The search service has a request timeout of 30 s.", "What is the request timeout of the billing service?"),
        ("Search has a request timeout of 30 s.", "What is the request timeout for checkout?"),
        ("To roll back a release, run revert.sh.", "How do I roll back a database migration?"),
        ("Worker 1 is pinned to the Dublin rack.", "Which rack is worker 2 pinned to?"),
        ("The maximum upload size is 250 MB.", "What is the minimum upload size?"),
        ("生产环境使用端口5432。", "测试环境使用哪个端口？"),
    ],
)
def test_a_sibling_is_never_sure(write, entries, text, question):
    write("infra/db/note.md", text)
    assert entries.search(question).verdict != "sure"


@pytest.mark.parametrize(
    ("text", "question", "answer"),
    [
        ("- Staging uses port 5433.\n- Production uses port 5432.", STAGING, "Staging uses port 5433."),
        ("## Production\nPort 5432.\n## Staging\nPort 5433.", STAGING, "Staging: Port 5433."),
        ("# Staging\n\nThe port is 5433.", "What is the staging port?", "The port is 5433."),
        ("Staging runs on port 5433.", STAGING, "Staging runs on port 5433."),
        ("测试环境使用端口5433。", "测试环境使用哪个端口？", "测试环境使用端口5433。"),
        ("Сервер использует порт 5433.", "сервер использует порт", "Сервер использует порт 5433."),
    ],
)
def test_the_passage_is_the_answer_without_its_siblings(write, entries, text, question, answer):
    write("infra/db/note.md", text)
    found, verdict = entries.search(question)
    assert (found[0].passage, verdict) == (answer, "sure")


def test_a_question_that_fits_two_things_is_unsure(write, entries):
    write("infra/db/a.md", "The search timeout limit is 30.")
    write("infra/db/b.md", "The billing timeout limit is 10.")
    assert entries.search("What is the timeout limit?").verdict == "unsure"


@pytest.mark.parametrize(
    "question", ["What is the capital of Mongolia?", "Who won the cup in Port Elizabeth?", "", "?"]
)
def test_another_subject_is_absent(write, entries, question):
    write("infra/db/a.md", "Staging uses port 5433.")
    assert entries.search(question).verdict == "absent"


def test_a_superseded_fact_answers_for_the_past_alone(write, entries):
    former = "[{text: Staging uses port 5432., since: 2026-01-05, until: 2026-03-01}]"
    write("infra/db/a.md", "Staging uses port 5433.", superseded=former)
    assert entries.search(STAGING).found[0].passage == "Staging uses port 5433."
    found, verdict = entries.search("What port did staging use before?")
    assert found[0].passage == "Superseded (held from 2026-01-05 until 2026-03-01): Staging uses port 5432."
    assert verdict == "sure"


def test_the_present_is_no_sure_answer_about_the_past_nor_the_past_about_the_present(write, entries):
    write("infra/db/a.md", "Staging uses port 5433.", superseded="[Backups go to Glacier.]")
    assert entries.search("What port did staging use before?").verdict == "unsure"
    found, verdict = entries.search("Where do backups go?")
    assert (found[0].passage, verdict != "sure") == ("Superseded: Backups go to Glacier.", True)


@pytest.mark.parametrize("question", ["Which host does the staging database run on?", "Where does it run?", "database"])
def test_a_fact_that_has_all_that_is_asked_about_is_not_refused(write, entries, question):
    write("infra/db/a.md", "The staging database is PostgreSQL 16 and runs on db-stg-1.internal.")
    assert entries.search(question).verdict != "absent"
