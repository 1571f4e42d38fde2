"""What differs on Windows, as far as Linux can act it out."""

import io
import json
import os
import shutil
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from clew.store.disk import replace_file
from clew.ui.cli import main
from clew.ui.cli.runs import expanded

SAID = [
    {"role": "user", "content": "Open the vault in Zürich, 東京."},
    {"role": "assistant", "content": "Zanzibarite."},
]


def open_files():
    found = {line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
    for handle in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            found.add(str(handle.readlink()))
    return found


@pytest.fixture
def open_files_stay(monkeypatch):
    """No file that this process has open or mapped can be moved, replaced or deleted, nor a folder that holds one."""
    if sys.platform != "linux":
        pytest.skip("it reads /proc")

    def guarded(act, paths):
        def guard(*arguments, **options):
            folder = Path(f"/proc/self/fd/{options['dir_fd']}") if options.get("dir_fd") else Path()
            for path in (os.path.realpath(folder / one) for one in arguments[:paths]):
                if any(file == path or file.startswith(f"{path}/") for file in open_files()):
                    raise PermissionError(13, "The file is being used by another process", path)
            return act(*arguments, **options)

        return guard

    for name, paths in {"replace": 2, "rename": 2, "unlink": 1, "remove": 1}.items():
        monkeypatch.setattr(os, name, guarded(getattr(os, name), paths))


def test_forgetting_moves_no_file_that_is_open(memory, home, open_files_stay):
    run = memory.add_run(SAID)
    memory.remember("The word is zanzibarite.", path="home/safe/word.md")
    assert {"entry", "agent"} <= {hit.kind for hit in memory.recall("zanzibarite")}
    assert memory.ask("What is the word?").covered
    memory.forget(f"{run}:2")
    memory.forget("home/safe/word.md")
    assert not memory.recall("zanzibarite") and memory.recall("vault")
    assert not [file for file in home.rglob("*") if file.is_file() and b"anzibarit" in file.read_bytes()]


def test_a_file_is_replaced_once_its_reader_lets_go(tmp_path, monkeypatch, open_files_stay):
    (path := tmp_path / "entry.md").write_text("old")
    (draft := tmp_path / "draft").write_text("new")
    with path.open() as reader:
        monkeypatch.setattr(time, "sleep", lambda _: reader.close())
        replace_file(draft, path, retries=3)
    assert path.read_text() == "new"


def test_a_pipe_with_a_legacy_code_page_gets_utf8(memory, monkeypatch):
    memory.add_run(SAID)
    monkeypatch.setattr(sys, "stdout", pipe := io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
    with pytest.raises(SystemExit, match="0"):
        main(["runs", "--json"])
    assert json.loads(pipe.buffer.getvalue())[0]["task"] == SAID[0]["content"]


def test_import_expands_a_pattern_where_the_shell_does_not(clew, tmp_path):
    (tmp_path / "one.json").write_text(json.dumps(SAID))
    shutil.copy(tmp_path / "one.json", tmp_path / "two.json")
    assert expanded(tmp_path / "*.json", "win32") == [tmp_path / "one.json", tmp_path / "two.json"]
    assert expanded(tmp_path / "*.jsonl", "win32") == [tmp_path / "*.jsonl"]
    assert clew("import", tmp_path / "*.jsonl")[0] == 1
