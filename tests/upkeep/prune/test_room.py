import os
import sys

from breaking import errand, on_own_disk

from clew.store.store import find_store


def test_pruning_frees_a_full_disk_and_a_read_only_one_can_be_searched(tmp_path):
    script = """if True:
        import shutil, sys, breaking
        from pathlib import Path
        from clew import Memory
        from clew.ui.cli import main

        home = Path(disk := sys.argv[1], "store")
        with Memory(home) as memory:
            for name in range(4):
                words = " ".join(f"w{name}x{number}" for number in range(20_000))
                memory.add_run([{"role": "user", "content": words}], id=f"run{name}", success=True)
            memory.sync()
        with breaking.full(disk), Memory(home) as memory:
            report = memory.prune(max_size="600kB")
            print(len(report.runs), shutil.disk_usage(disk).free > 2 * report.freed, flush=True)
        with breaking.read_only(disk):
            main(["recall", "w3x77", "-k", "1"])
    """
    disk, scratch = tmp_path / "disk", tmp_path / "scratch"
    scratch.mkdir()
    settings = {"PYTHONPATH": os.pathsep.join(sys.path), "CLEW_HOME": str(disk / "store"), "TMPDIR": str(scratch)}
    done = on_own_disk(
        disk, [sys.executable, "-c", script, disk], capture_output=True, text=True, env=os.environ | settings
    )
    assert done.stdout.startswith("1 True\nrun3:1 "), done.stdout[:200] + done.stderr
    assert "a temporary copy was searched" in done.stderr and not list(scratch.iterdir())


def test_the_coachs_cache_shrinks_with_the_runs(memory, home):
    for number in range(30):
        memory.add_run(errand(f"shop{number}", 12), id=f"shop{number}", success=True)
    memory.sync()
    memory.close()
    before = (file := next(home.glob("cache/experience-*.sqlite"))).stat().st_size
    memory.prune(max_size=1)
    assert file.stat().st_size < before


def test_prune_and_doctor_say_what_else_takes_room(clew):
    (find_store().private_folder("calls") / "old.jsonl").write_bytes(b" " * 2_000_000)
    assert all("2.0 MB in calls/" in clew(*command)[1] for command in (["doctor"], ["prune", "--max-size", "1B"]))
