"""A quick form of benchmarks/fuzz.py, and properties of the small parsers."""

import shlex
import sys
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from clew.ledger.shell import commands
from clew.library.document import Document
from clew.library.entry import LESSON, read_entry
from clew.library.lessons import Lesson, read_lesson
from clew.library.refs import body_links, relinked
from clew.store.refs import Mention, mentions

sys.path.append(str(Path(__file__).parents[1] / "benchmarks"))
import fuzz
from fuzz_targets import Target, all_targets

names = st.text("abz09", min_size=1, max_size=6)
refs = st.lists(names, min_size=3, max_size=4).map(lambda parts: "/".join(parts) + ".md")
phrases = st.lists(st.text("aZé9`'\"-/", min_size=1), min_size=1, max_size=5).map(" ".join)


def test_a_mutated_sample_is_read_or_refused(tmp_path):
    for name, target in all_targets(tmp_path).items():
        assert fuzz.outcome(target, target.samples[0].encode(), tmp_path) == "read", name
        outcomes = {fuzz.outcome(target, data, tmp_path) for data in fuzz.cases(name, target, 6)}
        assert outcomes <= {"read", "refused"}, name


def test_the_fuzzer_counts_a_crash(tmp_path):
    assert fuzz.outcome(Target([], lambda data, _: data[9]), b"", tmp_path).startswith("IndexError")


@given(st.lists(st.lists(st.text('ab é$#;|&<>"\n', max_size=6), max_size=4), min_size=1, max_size=3))
def test_a_script_splits_into_the_commands_that_were_joined(arguments):
    script = " && ".join(shlex.join(["run", *words]) for words in arguments)
    assert [list(command.words) for command in commands(script)] == arguments


@given(refs, refs, refs, refs)
def test_links_lead_to_the_same_note_after_both_have_moved(was, now, target, moved):
    text = f"See [it]({'../' * was.count('/')}{target}), [[{target[:-3]}|this]] and @{target}."
    assert list(body_links(relinked(text, was, now, {target: moved}.get), now)) == [moved] * 3


@given(phrases, phrases, phrases)
def test_a_lesson_is_read_as_it_was_written(trigger, advice, reason):
    lesson = Lesson(kind="recovery", trigger=trigger, advice=advice, reason=reason)
    data = Document().with_body(lesson.body).with_fields({LESSON: lesson.field}).encode()
    assert read_lesson(read_entry("lessons/a/b.md", data, private=False)).body == lesson.body


@given(st.text("a9é[+ ", min_size=1).map("r{}n".format), st.integers(1, 10**6), st.integers(1, 999))
def test_a_ref_is_found_in_a_sentence_whatever_its_run_is_called(run, step, line):
    assert list(mentions(f"See ({run}:{step}#L{line}).", run)) == [Mention(f"{run}:{step}", (line, line))]
