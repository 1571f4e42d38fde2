"""Forgetting entries, and what the library drew from steps."""

import itertools
import shutil
from contextlib import suppress
from pathlib import Path

import pytest
from histories import TASK, agent, text, user, views
from scripted import Scripted

from clew import ClewError, Memory
from clew.models.calls import read_calls
from clew.store.store import find_store

REF = "home/safe/zanzibarite.md"


def add(path, text, **fields):
    return {"op": "add", "path": path, "text": text, "reason": "worth keeping", **fields}


def as_model(memory, *operations):
    return memory.tools(archive=True).dispatch("memory_curate", {"operations": list(operations)})


@pytest.mark.fault("undead")
def test_no_byte_of_an_entry_is_left_in_any_process_or_file(memory, home, secret, holders):
    memory.apply([add("home/safe/first.md", secret)])
    memory.apply([{"op": "move", "path": "home/safe/first.md", "to": REF, "reason": "a better name"}])
    memory.apply([{"op": "update", "path": REF, "append": "It shuts at night.", "reason": "more"}])
    memory.apply([add("work/billing/invoices.md", "Invoices are sent on Fridays.")])
    assert "waiting" in as_model(memory, {"op": "delete", "path": REF, "reason": "stale"})
    id = memory.entry(REF).id
    assert id in (home / "usage.jsonl").read_text()
    assert "zanzibarite" in memory.ask("Which word opens the vault?").text
    history = [*TASK, agent("Ready."), user("Which word opens the vault on weekdays?")]
    run = memory.run(8000, id="r")
    assert "zanzibarite" in text(run.compose(history))
    with Memory(home) as other:
        report = other.forget(REF)
    assert (report.in_git, report.batches, len(report.proposals)) == ((REF,), ("1", "2", "3"), 1)
    assert holders() == [] and id not in (home / "usage.jsonl").read_text()
    seen = [run.compose(history), memory.recall("vault word"), memory.ask("Which word opens the vault?")]
    assert "zanzibarite" not in str(seen) and not (home / "library/home").exists()
    assert memory.undo().written == ["work/billing/invoices.md"]


def test_relations_to_it_go_and_the_rest_of_those_files_stays(memory, home, secret, holders):
    memory.apply([add(REF, secret), add("home/safe/key.md", "The key is brass.")])
    note = "---\r\nmine: 1 # kept\r\nrelated: {}\r\n---\r\nThe door is oak.\r\n"
    (file := home / "library/home/door.md").write_bytes(note.format("['[[zanzibarite]]', key]").encode())
    memory.apply([add("home/safe/hinge.md", "The hinge squeaks.", relations={"part-of": [REF]})])
    assert memory.forget(REF).unlinked == ("home/door.md", "home/safe/hinge.md")
    assert file.read_bytes() == note.replace(" {}", "\r\n- key").encode()
    assert memory.entry("home/safe/hinge.md").relations == () and holders() == []


def test_an_entry_that_was_deleted_can_still_be_forgotten(memory, secret, holders):
    memory.apply([add(REF, secret)])
    memory.apply([{"op": "delete", "path": REF, "reason": "stale"}])
    memory.forget(REF)
    assert holders() == []


@pytest.mark.parametrize("ref", ["home", "home/safe", "zanzibarite", "home/*", "**/*.md", "../library/" + REF])
def test_a_folder_or_a_likeness_is_not_taken_for_an_entry(memory, secret, ref):
    memory.apply([add(REF, secret)])
    with pytest.raises(ClewError, match="nothing was forgotten"):
        memory.forget(ref)
    assert memory.entry(REF)


@pytest.mark.parametrize("ref", ["r:4", "r"])
def test_a_models_entry_goes_with_its_only_source_and_others_lose_the_quote(memory, history, secret, holders, ref):
    memory.add_run(history, id="r")
    memory.add_run([user("The vault is grey.")], id="s")
    as_model(memory, add("home/safe/drawn.md", secret, sources=["r:4"]))
    as_model(memory, add("home/safe/both.md", "The grey safe needs a password.", sources=["r:4", "s:1"]))
    memory.apply([add("home/safe/mine.md", "Ask me before going in.", sources=["r:4"])])
    report = memory.forget(ref)
    assert [entry.ref for entry in report.entries] == ["home/safe/drawn.md"]
    assert report.unsourced == ("home/safe/both.md", "home/safe/mine.md")
    assert [source.ref for source in memory.entry("home/safe/both.md").sources] == ["s:1"]
    assert memory.entry("home/safe/mine.md").sources == () and holders() == []


def test_requests_to_models_lose_their_texts_and_keep_their_cost(home, history, holders):
    with Memory(home, llm=Scripted(*[{"operations": []}] * 20)) as memory:
        memory.add_run(history[:5], id="r")
        memory.curate("Tulips are planted in October.")
        memory.curate(run="r")
        before = list(read_calls(find_store()))
        assert any(file.startswith("calls/") for file in holders())
        assert memory.forget("r:4").calls > 0
    after = list(read_calls(find_store()))
    assert [call.tokens_in for call in after] == [call.tokens_in for call in before]
    assert after[0] == before[0] and holders() == []


class Killed(BaseException):
    pass


@pytest.mark.parametrize("ref", ["r:4", REF])
def test_stopped_at_any_point_the_store_works_and_a_second_try_finishes(
    home, history, secret, holders, monkeypatch, ref
):
    def fill():
        with Memory(home) as memory:
            views(memory.run(3000, id="r", archive=True), history if ref == "r:4" else TASK)
            as_model(memory, add(REF, secret, sources=["r:4"] if ref == "r:4" else []))
            memory.apply([add("home/safe/hinge.md", "The hinge squeaks.", relations={"part-of": [REF]})])
            memory.run(8000, id="s", archive=True).compose([user("Which word opens the vault on weekdays?")])
            assert memory.recall("zanzibarite")

    def stopping(real, left):
        def call(*arguments, **options):
            if next(left) <= 0:
                raise Killed
            return real(*arguments, **options)

        return call

    fill()
    saved = home.rename(home.with_name("saved"))
    for point in itertools.count(0, 2):
        shutil.rmtree(home, ignore_errors=True)
        shutil.copytree(saved, home)
        with Memory(home) as memory, monkeypatch.context() as patch:
            left = itertools.count(point, -1)
            for name in ("replace", "rename", "unlink"):
                patch.setattr(Path, name, stopping(getattr(Path, name), left))
            with suppress(Killed):
                memory.forget(ref)
                break
        with Memory(home) as memory:
            assert memory.recall("billing service")[0].ref == "r:2"
            assert memory.forget(ref).done
        assert holders() == []
    assert point > 5


def test_a_file_browsers_litter_in_the_cache_does_not_stop_forgetting(memory, home):
    ref = memory.remember("Staging uses port 5433.", path="infra/database").ref
    memory.entry(ref)
    (next(home.glob("cache/library-*")) / ".DS_Store").touch()
    assert memory.forget(ref).done
