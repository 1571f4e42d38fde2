"""What an earlier release stored unmasked is pointed out, and goes no further."""

import pytest

SECRET = "Zq7xk29vLmAb12cd"
SENTENCE = "The password for the staging database is {}."


@pytest.fixture
def stored_before(memory, home):
    memory.add_run([{"role": "user", "content": SENTENCE.format("ELSEWHERE")}], id="old")
    ref = memory.remember(SENTENCE.format("ELSEWHERE"), "infra/db/staging.md", private=True).ref
    for file in [*home.rglob("old.jsonl"), *home.rglob("staging.md")]:
        file.write_text(file.read_text().replace("ELSEWHERE", SECRET))
    return ref


def test_doctor_names_the_step_and_the_private_entry_until_they_are_forgotten(stored_before, clew):
    out = clew("doctor")[1]
    assert "old:1" in out and stored_before in out and SECRET not in out
    for ref in ("old:1", stored_before):
        clew("forget", ref, "--yes")
    assert "secret" not in clew("doctor")[1].replace("_secret", "")


def test_an_entry_that_cites_such_a_step_does_not_quote_its_secret(stored_before, memory, home):
    ref = memory.remember("Staging has a database with a password.", "infra/hosts", sources=["old:1"]).ref
    assert SECRET not in (home / "library" / ref).read_text()


def test_a_secret_in_a_files_name_is_a_fault_and_the_entry_can_be_moved(memory, home, clew):
    file = home / "library" / memory.remember("Ask Ana for it.", "infra/db/note.md").ref
    old = file.rename(file.with_name(f"the-password-is-{SECRET.lower()}.md"))
    old.write_text(SENTENCE.format(SECRET))
    status, out, _ = clew("doctor")
    assert status and "the-password-is-[masked].md" in out and SECRET.lower() not in out
    memory.apply([{"op": "move", "path": f"infra/db/{old.name}", "to": "infra/db/note.md", "reason": "a secret"}])
    assert file.exists()
