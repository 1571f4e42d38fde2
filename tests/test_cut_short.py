"""A cache file that is cut short under a process does not end it. Each case has a process of its own."""

import subprocess
import sys

import pytest
from breaking import furnish
from standin import PATIENCE

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="it lets nobody cut a mapped file")
SCRIPT = """
import os, sys
from pathlib import Path
from clew import Memory

home = Path(os.environ["CLEW_HOME"])
def cut(pattern, share):
    files = [file for file in (home / "cache").rglob(pattern) if file.is_file()]
    assert files, pattern
    for file in files:
        os.truncate(file, int(file.stat().st_size * share))

with Memory() as memory, Memory() as other:
    for turn, pattern in enumerate(sys.argv[1:]):
        for share in (0, 0.5):
            memory.sync(vectors=False)
            for one in (memory, other):
                one.add_run([{"role": "user", "content": f"Errand {turn} of {share} for {id(one)}."}])
                one.recall("billing port"), one.ask("Which port does the billing database listen on?")
            cut(pattern, share)
            for one in (memory, other):
                refs = {hit.ref for hit in one.recall("billing port")}
                assert {"billing:1", "infra/database/billing.md"} <= refs, (pattern, share, refs)
                assert "5433" in one.ask("Which port does the billing database listen on?").text
    cut("*", 0)  # closing touches them too
"""


@pytest.mark.parametrize("patterns", [("*.term", "*.idx", "*.fast"), ("*-shm", "*-wal", "*.sqlite"), ("*",)])
def test_searches_go_on_after_files_that_are_open_were_cut_short(home, patterns):
    furnish(home)
    done = subprocess.run([sys.executable, "-c", SCRIPT, *patterns], capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, done.stderr
