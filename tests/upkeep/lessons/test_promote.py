import codecs
import re
import shlex
import subprocess

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from taught import teach

from clew import ClewError, Memory
from clew.library.lessons import Lesson
from clew.upkeep.lessons.promote import with_block, without_block
from clew.upkeep.lessons.skills import script_of


@pytest.fixture
def ref(home):
    return teach(home, "tests", "running tests", "Use bin/test → quick.")


@pytest.fixture
def procedure(home, memory):
    for id, version in ("a", "1.2"), ("b", "1.3"):
        reply = f"```bash\necho {version} >out/v && touch {version} 'a b'\n```"
        memory.run(id=id).compose([{"role": "user", "content": "Release."}, {"role": "assistant", "content": reply}])
    advice = "Run these:\n> mkdir -p out\n> echo 1.2 >out/v && touch 1.2 'a b'"
    return teach(home, "release", "releasing <now>: it", advice, kind="procedure", runs=("a", "b"))


@pytest.mark.parametrize(
    "before",
    [
        b"# Rules\n",
        b"# Rules",
        codecs.BOM_UTF8 + b"a\r\nb\r\nc\n",
        "é\r\n".encode("utf-16"),
        "café\n".encode("cp1252"),
        "規則です\n".encode("shift_jis"),
        None,
    ],
)
def test_a_block_leaves_every_other_byte_and_comes_out_without_a_trace(clew, ref, tmp_path, home, before):
    file = tmp_path / "AGENTS.md"
    if before:
        file.write_bytes(before)
    assert clew("promote", ref, "--to", "agents", "--yes")[0] == 0
    once = file.read_bytes()
    assert once.startswith(before or b"") and b"bin/test" in once.replace(b"\0", b"")
    assert (b"\r" in once[len(before or b"") :]) is (b"\r" in (before or b""))
    assert "AGENTS.md" in (home / "library" / ref).read_text()
    assert clew("promote", ref, "--to", "agents")[:2] == (0, "No change.\n") and file.read_bytes() == once
    assert clew("promote", ref, "--remove", "--yes")[0] == 0
    assert (file.read_bytes() if file.exists() else None) == before
    assert "AGENTS.md" not in (home / "library" / ref).read_text()


PIECES = ["a", "\n", "<!-- end of clew lesson k -->", "<!-- clew lesson j -->", "<!", "--", "\0", "<"]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.text("a\n", min_size=1, max_size=6), st.lists(st.sampled_from(PIECES)).map("".join), st.permutations("jk"))
def test_no_text_can_close_the_marks_and_blocks_come_out_in_any_order(tmp_path, before, advice, order):
    (file := tmp_path / "AGENTS.md").write_text(before)
    for key in "jkj":
        file.write_bytes(with_block(file, Lesson(kind="recovery", advice=advice), key).after)
    assert file.read_text().count("<!--") == 4
    for key in order:
        file.write_bytes(without_block(file, key).after)
    assert file.read_text() == before


def test_a_block_whose_mark_is_lost_is_not_guessed_at(clew, ref, tmp_path):
    clew("promote", ref, "--to", "agents", "--into", file := tmp_path / "CLAUDE.md", "--yes")
    file.write_text(broken := file.read_text().replace("<!-- end", "Mine. <!-"))
    status, _, err = clew("promote", ref, "--remove", "--yes")
    assert status == 1 and "fix the marks" in err and file.read_text() == broken


def test_a_link_that_leads_out_of_the_project_is_not_followed_unasked(clew, ref, tmp_path, tmp_path_factory):
    (elsewhere := tmp_path_factory.mktemp("elsewhere") / "profile").write_text("mine")
    (tmp_path / "AGENTS.md").symlink_to(elsewhere)
    assert clew("promote", ref, "--to", "agents", "--yes")[0] == 1 and elsewhere.read_text() == "mine"


def test_a_lesson_that_the_prompt_holds_is_left_out_of_the_dose(clew, ref, home, tmp_path):
    teach(home, "other", "linting", "Use ruff.")
    clew("promote", ref, "--to", "agents", "--yes")
    with Memory(home) as memory:
        for system in (tmp_path / "AGENTS.md").read_text(), "Be brief.":
            messages = [{"role": "system", "content": system}, {"role": "user", "content": "Go."}]
            sent = str(memory.run(dose="full").compose(messages))
            assert sent.count("bin/test") == sent.count("Use ruff.") == 1


def test_a_skill_has_the_format_and_a_script_that_takes_what_varied(clew, procedure, tmp_path):
    assert clew("promote", procedure, "--to", "skill", "--yes")[0] == 0
    folder = tmp_path / ".agents" / "skills" / "release"
    front = yaml.safe_load((folder / "SKILL.md").read_text().split("---\n")[1])
    assert front["name"] == "release" and "releasing" in front["description"] and "<" not in front["description"]
    assert not (tmp_path / "out").exists() and not (tmp_path / ".claude").exists()
    script = folder / "scripts" / "run.sh"
    assert subprocess.run([script], cwd=tmp_path, capture_output=True, check=False).returncode == 2
    subprocess.run([script, "2.0; $(x)"], cwd=tmp_path, check=True)
    assert (tmp_path / "out" / "v").read_text() == "2.0; $(x)\n"
    assert (tmp_path / "2.0; $(x)").exists() and (tmp_path / "a b").exists()


def test_a_skill_goes_where_claude_code_looks_too_and_only_its_own_files_are_removed(clew, procedure, tmp_path):
    (tmp_path / ".claude").mkdir()
    clew("promote", procedure, "--to", "skill", "--yes")
    assert "No change" in clew("promote", procedure, "--to", "skill")[1]
    (notes := tmp_path / ".claude" / "skills" / "release" / "notes.md").write_text("mine")
    assert clew("promote", procedure, "--to", "skill", "--remove", "--yes")[0] == 0
    assert list(notes.parent.iterdir()) == [notes] and not (tmp_path / ".agents" / "skills" / "release").exists()


def test_a_word_that_most_runs_gave_stays():
    assert script_of(["go vet ./..."], [["go vet ./... 2>&1"], ["go vet ./a"], ["go vet ./..."]]).arguments == []


def test_what_a_lesson_warns_against_never_becomes_a_script(clew, home):
    status, _, err = clew("promote", teach(home, "a", "", "Do not run `make clean`."), "--to", "skill", "--yes")
    assert status == 1 and "only a procedure" in err


def test_a_folder_that_is_not_its_own_is_never_touched(clew, procedure, tmp_path):
    (file := tmp_path / "skills" / "release" / "SKILL.md").parent.mkdir(parents=True)
    file.write_text("---\nname: release\n---\n")
    options = ["promote", procedure, "--to", "skill", "--into", tmp_path / "skills", "--yes"]
    assert clew(*options)[0] == 1 and "No change" in clew(*options, "--remove")[1]
    assert file.read_text() == "---\nname: release\n---\n"


@pytest.mark.parametrize(
    ("command", "seen", "line"),
    [
        ("A=1 make --to=x 2>&1 | tail", "A=2 make --to=y 2>&1 | tail", 'A="${1}" make --to="${2}" 2>&1 | tail'),
        ("git add a.py", "git rm b.py", "git add a.py"),
        ("mise run lint", "mise run fmt", "mise run lint"),
        ("sh -c 'a; b' < <file>", "", "sh -c 'a; b' < \"${1}\""),
        ("cp <path> <path>", "", 'cp "${1}" "${2}"'),
        ("bin/test <file> # one", "bin/test a.py", 'bin/test "${1}"'),
        ("tag \"v$(cat v)\" $HOME '$x' *.py", "", 'tag "${1}" "${2}" \'$x\' *.py'),
    ],
)
def test_what_varied_or_would_be_expanded_becomes_an_argument(command, seen, line):
    assert script_of([command], [[seen]]).lines == [line]


@pytest.mark.parametrize(
    "command",
    ["cat <<EOF", "for a in b; do c; done", "a 'b", "a &", "a &&", "$X a", "(a)", "a & b", "a <(b)", "a <<<b"],
)
def test_more_than_a_plain_command_is_refused(command):
    with pytest.raises(ClewError, match="plain command"):
        script_of([command], [])


@given(st.lists(st.text("a '\"$`\\;|&<>(){}#=*\n", max_size=8), max_size=4))
def test_a_quoted_word_stays_the_same_word(words):
    script = script_of([shlex.join(["echo", *words])], [])
    assert shlex.split(script.lines[0]) == ["echo", *words] and not script.arguments
    assert not re.search(r"[$`;|&<>()#*\n]", re.sub(r"'[^']*'|\"'\"", "", script.lines[0]))


def test_retiring_or_forgetting_a_lesson_tells_of_its_copies(home, clew):
    ref = teach(home, "copied", "running tests", "Use bin/test.")
    clew("promote", ref, "--to", "agents", "--yes")
    assert f"AGENTS.md, until `clew promote {ref} --remove`" in clew("lessons", "retire", ref)[1]
    assert "AGENTS.md" in clew("lessons")[1] and "AGENTS.md" in clew("forget", ref, "--dry-run")[1]
    clew("promote", ref, "--remove", "--yes")
    assert "AGENTS.md" not in clew("lessons")[1] + clew("forget", ref, "--dry-run")[1]
