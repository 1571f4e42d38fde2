"""Reading task files, and splitting them."""

import base64
import csv
import gzip
import io
import json
from itertools import cycle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from clew.errors import ClewError
from clew.store.store import find_store
from clew.workshop.spec.readers import read_text
from clew.workshop.spec.schema import Spec, Tasks
from clew.workshop.spec.tasks import load_splits, load_tasks

CHAT = [{"role": "user", "content": "The port is 5433."}]


def jsonl(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def read_in(folder, name, content, **tasks):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_tasks(find_store(), Spec("s", tasks=Tasks(search=name, **tasks), folder=str(folder)), "search")


@pytest.fixture
def read(tmp_path):
    return lambda name, content, **tasks: read_in(tmp_path, name, content, **tasks)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(("hint", "delimiter"), [("", ","), ("", ";"), ("", "\t"), ("sep=;\r\n", ";")])
def test_a_sheet_reads_alike_however_it_was_saved(read, encoding, hint, delimiter):
    text = hint + 'ID|Question |Answer|Notes\r\n1|"Café, or\r\n""tea""; which?"|007|easy\r\n|||\r\n\r\n'
    (task,) = read("t.csv", text.replace("|", delimiter).encode(encoding))
    assert (task.id, task.prompt, task.answers) == ("1", 'Café, or\n"tea"; which?', ["007"])
    assert task.hidden == {"Notes": "easy"} and not task.for_agent().hidden


@pytest.mark.parametrize("above", ["Support questions\n\n", "Exported;today;\nBy;me;\n", "sep=;\nPorts, mostly\n"])
def test_a_title_above_the_names_of_the_columns_is_passed_over(read, above):
    (task,) = read("t.csv", f"{above}id;Question;answer\n1;Port?;5433\n")
    assert (task.id, task.prompt, task.answers) == ("1", "Port?", ["5433"])


def test_a_cell_that_looks_like_a_columns_name_starts_no_table(read):
    with pytest.raises(ClewError, match="line 2: it has no prompt"):
        read("t.csv", "text,kind\nPort?,question\nHost?,question\n")


def test_fields_name_the_files_own_columns(read):
    fields = {"prompt": "q.text", "answers": "gold", "wrong": "traps", "source": "doc", "data.lang": "lang"}
    row = {"q": {"text": "Port?"}, "gold": 5433, "traps": "80|443", "doc": 7, "lang": "en"}
    (task,) = read("t.jsonl", jsonl(row), fields=fields, options={"separator": "|"})
    assert (task.prompt, task.answers, task.source, task.data) == ("Port?", ["5433"], "7", {"lang": "en"})
    assert task.hidden["wrong"] == ["80", "443"]


def test_a_cell_holds_several_answers_as_a_list_of_strings(read):
    tasks = read("t.csv", 'prompt,answers\na,"[""x"", ""y""]"\nb,"[1, 2]"\n')
    assert [task.answers for task in tasks] == [["x", "y"], ["[1, 2]"]]


def test_a_row_that_is_repeated_is_one_task(read):
    assert [task.prompt for task in read("t.csv", "prompt,answer\na,1\nb,2\na,1")] == ["a", "b"]


def test_an_array_or_a_packed_file_reads_like_lines(read):
    rows = [{"prompt": "a\u2028b", "answer": 0}, {"prompt": "c"}]
    plain = read("t.jsonl", "\n".join(json.dumps(row, ensure_ascii=False) for row in rows))
    assert plain[0].answers == ["0"]
    assert read("t.json", json.dumps(rows, indent=1)) == plain
    assert read("t.jsonl.gz", gzip.compress(jsonl(*rows).encode())) == plain


def test_tasks_of_one_conversation_share_its_history_and_a_source(read):
    system = [{"role": "system", "content": "Be brief."}]
    rows = [{"prompt": str(i), "history": history} for i, history in enumerate([CHAT, CHAT, system, system])]
    a, b, c, d = read("t.jsonl", jsonl(*rows))
    assert a.history is b.history and a.cluster == b.cluster and c.cluster != d.cluster


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("t.jsonl", '{"prompt": "a"}\n\n{"prompt": "SECRET', "t.jsonl, line 3: it is not valid JSON; write"),
        ("t.json", '[\n{"prompt": "a"},\n{SECRET}]', "line 3: it is not valid JSON"),
        ("t.jsonl", '"SECRET"', "line 1: Expected `object`"),
        ("t.jsonl", '{"text": "SECRET"}', "line 1: it has no prompt; .*tasks.fields.prompt"),
        ("t.jsonl", '{"prompt": "a", "answers": {"b": "SECRET"}}', "line 1: .*answers"),
        ("t.jsonl", '{"prompt": "a", "history": [{"text": "SECRET"}]}', "line 1: message 1 of its history"),
        ("t.csv", 'id,prompt\n1,"a\nb"\n1,SECRET', "line 4: it has the id of line 2"),
        ("t.csv", "prompt,answer\nSECRET, b,c", "line 2: it has more cells"),
        ("t.csv", 'prompt\na\n"SECRET\nb\n', "line 3: a quote is not closed"),
        ("t.csv", "prompt,prompt\na,b", "line 1: two columns have one name"),
        ("t.csv", "prompt\n端口是多少".encode("gbk"), "line 2: .*save the file as UTF-8"),
        ("t.csv", b"PK\x03\x04SECRET", "save its tasks as CSV"),
        ("t.jsonl.gz", gzip.compress(b"SECRET")[:-9], "broken gzip"),
        ("t.xlsx", "", "set tasks.reader"),
    ],
)
def test_a_bad_row_is_named_and_not_quoted(read, name, content, said):
    with pytest.raises(ClewError, match=said) as raised:
        read(name, content)
    assert "SECRET" not in str(raised.value) and "\n" not in str(raised.value)


@pytest.mark.parametrize(
    ("tasks", "said"),
    [
        ({"fields": {"Question": "prompt"}}, "a task has no Question"),
        ({"fields": {"source": "dok"}}, "no row has 'dok'"),
        ({"options": {"seperator": "|"}}, "this reader takes separator, source"),
        ({"options": {"source": "("}}, "not a regular expression"),
        ({"reader": "parquet"}, "one of jsonl, csv"),
        ({"file": "t.csv"}, "give `file` alone"),
    ],
)
def test_a_slip_in_the_spec_is_refused(read, tasks, said):
    with pytest.raises(ClewError, match=said):
        read("t.csv", "prompt,doc\na,b", **tasks)


def test_a_file_that_unpacks_past_the_limit_is_refused(tmp_path):
    (file := tmp_path / "t.jsonl.gz").write_bytes(gzip.compress(b"\n" * 1000))
    with pytest.raises(ClewError, match="give a part of it"):
        read_text(file, limit=100)


CELLS = st.text('ab é端,;"\n\t|', min_size=1).map(str.strip).filter(bool)


@given(st.lists(st.tuples(CELLS, CELLS), max_size=5), st.sampled_from(",;\t"))
def test_what_a_csv_writer_wrote_comes_back(tmp_path_factory, rows, delimiter):
    out = io.StringIO()
    csv.writer(out, delimiter=delimiter).writerows(
        [("id", "prompt", "kind"), *((i, *row) for i, row in enumerate(rows))]
    )
    tasks = read_in(tmp_path_factory.getbasetemp(), "t.csv", out.getvalue())
    assert [(task.prompt, task.kind) for task in tasks] == rows


@given(st.lists(st.sampled_from([*'{}[]":,\n\r\0é1', '"prompt"', '"history"', "prompt", "null"])).map("".join))
def test_any_text_gives_tasks_or_one_line(tmp_path_factory, text):
    for reader in ("jsonl", "csv", "lines", "locomo", "longmemeval", "xbench"):
        try:
            assert all(task.prompt for task in read_in(tmp_path_factory.getbasetemp(), "t", text, reader=reader))
        except ClewError as error:
            assert "\n" not in str(error)


def test_a_task_keeps_its_split_when_others_come_and_a_source_is_never_split(tmp_path):
    def held_out(numbers, seed=0):
        (tmp_path / "t.jsonl").write_text(jsonl(*({"prompt": f"q{i}", "source": i // 2} for i in numbers)))
        splits = load_splits(find_store(), Spec("s", seed=seed, tasks=Tasks(file="t.jsonl"), folder=str(tmp_path)))
        assert not {task.source for task in splits["search"]} & {task.source for task in splits["held-out"]}
        return {(int(task.prompt[1:]), task.id) for task in splits["held-out"]}

    few, many = held_out(range(100)), held_out(reversed(range(1000)))
    assert few == {task for task in many if task[0] < 100} != held_out(range(100), seed=1)
    assert 340 < len(many) < 460


def test_a_list_of_names_is_grouped_by_a_pattern_and_some_are_skipped(read):
    tasks = read("t.txt", "ab_1\n\nab_2\ncd_1\n", options={"source": "^[^_]+"}, skip=["ab_2"])
    assert [(task.id, task.source) for task in tasks] == [("ab_1", "ab"), ("cd_1", "cd")]


def test_a_users_reader_yields_tasks_or_dicts(read, tmp_path):
    (tmp_path / "own_reader.py").write_text(
        "def read(spec, path, store):\n"
        "    return ({'id': word, 'prompt': word[0]} for word in path.read_text().split(','))"
    )
    assert [task.prompt for task in read("t", "a,b", reader="own_reader:read")] == ["a", "b"]
    for content, said in {"a,": "own_reader:read failed with IndexError", "a,a": "task 1 has the id"}.items():
        with pytest.raises(ClewError, match=said):
            read("t", content, reader="own_reader:read")


def test_locomo_has_its_sessions_in_order_and_the_evidence_of_each_question(read):
    conversation = {
        "speaker_a": "Ana",
        "speaker_b": "Ben",
        "session_10": [{"speaker": "Ben", "dia_id": "D10:1", "text": "I got a dog.", "blip_caption": "a puppy"}],
        "session_10_date_time": "9:00 am on 2 June, 2023",
        "session_2": [{"speaker": "Ana", "dia_id": "D2:1", "text": "I moved last year."}],
        "session_2_date_time": "1:56 pm on 8 May, 2023",
        "session_11_date_time": "a session that has no turns",
    }
    questions = [
        {"question": "When did Ana move?", "answer": 2022, "evidence": ["D2:01; D:10:1", "D", "D9:9"], "category": 2},
        {"question": "What did Ana get?", "adversarial_answer": "a dog", "evidence": [], "category": 5},
    ]
    content = json.dumps([{"sample_id": "conv-1", "conversation": conversation, "qa": questions, "observation": {}}])
    assert len(read("l.json", content, reader="locomo")) == 1
    moved, trap = read("l.json", content, reader="locomo", options={"categories": [2, 5]})
    assert moved.history is trap.history and moved.history == [
        {"role": "user", "content": "[1:56 pm on 8 May, 2023] Ana: I moved last year."},
        {"role": "assistant", "content": "[9:00 am on 2 June, 2023] Ben: I got a dog. [shares a puppy]"},
    ]
    assert (moved.source, moved.kind, moved.answers) == ("conv-1", "temporal", ["2022"])
    assert moved.evidence == ["I moved last year.", "I got a dog."] and "a dog" not in trap.answers


def test_longmemeval_is_sorted_by_date_and_its_labels_stay_out_of_the_history(read):
    asked = {
        "question_id": "e4",
        "question_type": "knowledge-update",
        "question": "How many bikes do I own?",
        "answer": 3,
        "question_date": "2023/06/01 (Thu) 10:00",
        "haystack_dates": ["2023/05/20 (Sat) 02:21", "2023/05/02 (Tue) 09:00"],
        "haystack_sessions": [[{"role": "user", "content": "A third bike!", "has_answer": True}], CHAT],
    }
    task, twin = read("l.json", json.dumps([asked, asked | {"question_id": "e4_abs"}]), reader="longmemeval")
    assert task.history[1] == {"role": "user", "content": "[2023/05/20 (Sat) 02:21] A third bike!"}
    assert (task.answers, task.evidence, task.source) == (["3"], ["A third bike!"], twin.source)
    assert "2023/06/01" in task.prompt and (twin.kind, twin.evidence) == ("abstention", [])
    with pytest.raises(ClewError, match=r"l\.json, item 1: haystack_dates"):
        read("l.json", json.dumps([asked | {"haystack_dates": []}]), reader="longmemeval")


def test_xbench_is_decrypted_with_its_canary(read):
    def sealed(text):
        return base64.b64encode(bytes(a ^ b for a, b in zip(text.encode(), cycle(b"made-up key")))).decode()

    head = "\ufeffid,prompt,answer,reference_steps,canary\n"
    (task,) = read("x.csv", f"{head}7,{sealed('端口是多少')},{sealed('5433')},,made-up key", reader="xbench")
    assert (task.id, task.prompt, task.answers) == ("7", "端口是多少", ["5433"])
    with pytest.raises(ClewError, match="line 2: its canary does not decrypt it"):
        read("x.csv", f"{head}7,端口是多少,5433,,made-up key", reader="xbench")


@pytest.mark.parametrize("row", [{"prompt": "\ud800"}, {"prompt": "a", "history": [CHAT[0] | {"content": "\ud800"}]}])
def test_half_a_character_is_refused_before_any_trial(read, row):
    with pytest.raises(ClewError, match="take out that character"):
        read("t.jsonl", jsonl({"id": 1} | row))
