import json
import re
from html import unescape

import pytest
from histories import TASK, work
from taught import teach

from clew.formats.messages import read_message

ASK = {"role": "user", "content": "Find out why the importer is slow."}
REPLY = {"role": "assistant", "content": "It reads each row twice."}


def seen(ui, ref):
    """The text of the blocks that the page says were sent."""
    blocks = ui.get("step", params={"ref": ref}).text.partition('aria-label="What the model saw"')[2]
    blocks = re.sub(r'(?s)<details class="(more|block out)".*?</details>', "", blocks)
    return unescape(re.sub(r"<[^>]*>", "", blocks))


def test_every_request_is_shown_as_it_was_sent_in_order_and_with_nothing_that_was_cut(ui, worked, home):
    teach(home, "rows", "loading rows", "Count them first.")
    requests = worked(131, dose="full")
    assert sum("<clew-ledger>" in str(view) for view in requests.values()) > 30
    assert "<clew-note>" in str(requests[max(requests)][2:])
    for end, view in requests.items():
        page = rest = seen(ui, f"r:{min(end + 1, max(requests))}")  # the reply, but the last has none yet
        steps = [read_message(message).step for message in view]
        texts = [text for step in steps for text in [step.text, *(v for c in step.calls for _, v in c.values())]]
        pieces = [piece.strip() for text in texts for piece in re.split(r"\n\n(?=<clew-note>|Lessons from)", text)]
        assert pieces.pop(1) in page  # the lessons, which have a block of their own
        for piece in pieces:
            assert piece in rest, (end, piece)
            rest = rest.partition(piece)[2] if piece else rest
        shown = re.findall(r"(?m)^ *(?:system|user|agent|tool) step \d+|As the (?:agent|user): |<clew-ledger>", page)
        assert len(shown) == len(view)


def test_a_ledgers_items_have_scores_and_reasons_and_what_was_left_out_is_named(ui, worked):
    worked()
    words = ui.words("step", ref="r:67")
    assert re.search(r"Why each of its \d+ items is there.*Score.*Reason", words)
    assert re.search(r"Left out \d+ steps, and \d+ items .* step 3 to step \d+, .*did not fit", words)


def test_every_link_from_a_step_opens(ui, worked):
    worked()
    targets = set(re.findall(r'href="(\./[^"]*)"', ui.get("step", params={"ref": "r:67"}).text))
    assert len(targets) > 20
    assert {ui.get(unescape(target)).status_code for target in targets} == {200}


def test_a_cut_or_a_note_opens_at_the_step_that_it_came_with(ui, worked):
    worked()
    assert "cut1, made at step" in ui.words("step", ref="r:cut1")


def test_the_timeline_can_be_narrowed_to_cuts_or_failures(ui, worked):
    worked()
    for mark in ("cut", "failure"):
        rows = ui.get("run", params={"id": "r", "show": mark}).text.split("<li>")[1:]
        assert rows and all(f">{mark}</span>" in row for row in rows)


def test_an_imported_run_does_not_pass_for_one_that_clew_sent(ui, memory):
    memory.add_run([ASK, REPLY, ASK, REPLY], id="old", success=True)
    assert "No request of this run is on record" in ui.words("run", id="old")
    assert "pieced together" in ui.words("step", ref="old:4")
    assert "No request has gone through Clew" in ui.words("cost")


def test_a_providers_count_takes_the_place_of_the_estimate(ui, memory):
    run = memory.run(id="r")
    run.compose([ASK])
    assert re.search(r"Tokens sent≈\d+", ui.words("cost"))
    usage = {"prompt_tokens": 21, "prompt_tokens_details": {"cached_tokens": 8}}
    run.record({"choices": [{"message": REPLY}], "usage": usage})
    assert "Tokens sent21" in ui.words("cost") and "report 8 cached" in ui.words("cost")
    assert "21 tokens by the provider's count, 8 cached" in ui.words("step", ref="r:2")


def test_a_reply_that_is_asked_for_again_is_paid_for_again(ui, memory):
    run = memory.run(id="r")
    for text, tokens in [("It is the disk.", 21), ("It is the index.", 22)]:
        run.compose([ASK])
        run.compose([ASK])
        run.record({"choices": [{"message": REPLY | {"content": text}}], "usage": {"prompt_tokens": tokens}})
    assert "Tokens sent43in 2 requests" in ui.words("cost")
    assert "21 tokens" in ui.words("step", ref="r:2") and "22 tokens" in ui.words("step", ref="r:3")


def test_a_request_that_the_provider_refused_is_not_paid_for(ui, memory):
    run = memory.run(id="r")
    run.compose([ASK, *[REPLY, {"role": "user", "content": "Look at it once more. " * 40}] * 12])
    assert run.shrink("prompt is too long: 2600 tokens > 1500 maximum")
    run.record({"choices": [{"message": REPLY}], "usage": {"prompt_tokens": 900}})
    assert "Tokens sent900in 1 request" in ui.words("cost")


def test_lessons_are_shown_with_where_they_stood_and_what_clew_answered_to_them(ui, memory, home):
    teach(home, "rows", "loading rows", "Count them first.")
    memory.run(2000, id="joined", dose="full").compose([{"role": "system", "content": "Be brief."}, ASK])
    sent = memory.run(2000, id="apart", dose="full").compose([ASK], system="Be kind.", format="anthropic")
    assert "at the end of step 1" in seen(ui, "joined:2") and "As the agent" not in seen(ui, "joined:2")
    assert "as the user's message before step 2" in seen(ui, "apart:2")
    assert re.search(r"As the agent: (.*?\.)", seen(ui, "apart:2"))[1] in str(sent[1])


def test_after_a_broken_line_no_request_is_passed_off_as_exact(ui, worked, home):
    worked()
    file = home / "runs/r.jsonl"
    file.write_bytes(re.sub(rb'"ref":"r:[2-5]\d"', b"broken", file.read_bytes()))
    assert "pieced together" in ui.words("step", ref="r:67")
    assert "pieced together" not in ui.words("step", ref="r:5")


def test_a_page_that_cannot_be_written_is_refused_before_the_work(clew, tmp_path, home):
    (recording := tmp_path / "run.json").write_text(text := json.dumps([ASK, REPLY]))
    for path in (tmp_path, tmp_path / "nowhere/run.html", recording):
        status, output, errors = clew("replay", recording, "--keep", "--html", path)
        assert status and not output and str(path) in errors and errors.count("\n") == 1
    assert recording.read_text() == text and not list(home.glob("runs/*"))


@pytest.mark.parametrize("id", ["a/b?c=d&e#f", "..", "夜 の 仕事", "0199c0de-aaaa-bbbb-cccc-0123456789ab"])
def test_a_run_with_any_id_opens_from_the_list(ui, memory, id):
    memory.add_run([ASK, REPLY], id=id)
    page = ui.get(unescape(re.search(r'href="(\./run[^"]*)"', ui.get("").text)[1]))
    assert REPLY["content"] in ui.get(unescape(re.findall(r'href="(\./step[^"]*)"', page.text)[-1])).text


def test_a_fork_links_to_its_parent_and_shows_what_it_inherited(ui, memory):
    memory.add_run([ASK, REPLY, {"role": "user", "content": "Mend it."}, REPLY], id="first")
    run = memory.run(archive=True)
    run.compose([ASK, REPLY, {"role": "user", "content": "Leave it."}])
    assert "a fork from first:2" in ui.words("run", id=run.id)
    assert REPLY["content"] in seen(ui, f"{run.id}:1")


def test_a_page_is_sent_again_only_when_it_has_changed(ui, memory):
    run = memory.run(id="r")
    run.compose([ASK])
    pages = {"": {}, "run": {"id": "r"}}
    for page, query in pages.items():
        query["since"] = re.search(r'data-version="(\w+)"', ui.get(page, params=query).text)[1]
    assert [ui.get(page, params=query).status_code for page, query in pages.items()] == [204, 204]
    run.compose([ASK, REPLY, ASK])
    assert [ui.get(page, params=query).status_code for page, query in pages.items()] == [200, 200]


def test_what_is_forgotten_leaves_the_pages_of_an_open_viewer(ui, memory):
    memory.add_run([ASK, REPLY], id="a")
    memory.add_run([{"role": "user", "content": "Paint the heron."}], id="b")
    assert "twice" in ui.words("run", id="a") and "heron" in ui.words("")
    memory.forget("a:2")
    memory.forget("b")
    assert "twice" not in ui.words("run", id="a") and "heron" not in ui.words("")


def test_runs_are_paged_and_filtered(ui, memory):
    for number in range(52):
        memory.add_run([{"role": "user", "content": f"Task number {number} of the batch."}], id=f"r{number}")
    assert ui.words("", page=2).count("Task number") == 2
    assert ui.words("", q="NUMBER 51").count("Task number") == 1


@pytest.mark.parametrize(
    "page",
    ["run?id=nobody", "run", "step?ref=r:9", "step?ref=:", "entry?ref=../clew.toml", "library?path=x", "nothing"],
)
def test_what_is_not_there_is_said_so(ui, memory, page):
    memory.add_run([ASK], id="r")
    assert ui.get(page).status_code == 404


def test_on_an_empty_store_each_page_says_what_to_do_and_no_store_is_made(ui, home):
    advice = {"": "clew install", "library": "clew remember", "lessons": "clew learn", "doses": "clew calibrate"}
    advice |= {"review": "clew learn", "workshop": "clew compare", "cost": "clew serve", "search?q=port": "clew sync"}
    assert [page for page, command in advice.items() if command not in ui.get(page).text] == []
    assert not home.exists()


def test_search_gives_the_tier_the_time_and_each_hits_causes(ui, memory):
    memory.remember("Staging uses port 5433.", path="infra/db")
    memory.add_run([{"role": "user", "content": "The staging port keeps changing."}], id="r")
    words = ui.words("search", q="Which port does staging use?")
    assert re.search(r"tier 2: no model a sure answer \d+ ms Staging uses port 5433", words)
    assert re.search(r"2 hits in \d+ ms", words) and len(re.findall(r"its words\+\d", words)) == 2
    assert "tier 0: exact cache" in ui.words("search", q="Which port does staging use?")


def test_a_trace_of_a_newer_format_is_listed_as_unreadable_beside_the_rest(ui, memory, home):
    for id in ("older", "newer"):
        memory.add_run([{"role": "user", "content": f"The {id} task."}], id=id)
    file = home / "runs/newer.jsonl"
    whole = file.read_text()
    file.write_text(re.sub(r'"format":\d+', '"format":99', whole, count=1))

    words = ui.words("")
    assert "The older task." in words and "unreadable" in words and "upgrade Clew" in words
    assert "The older task." not in ui.words("", q="newer") and ui.get("cost").status_code == 200
    file.write_text(whole)
    assert "The newer task." in ui.words("")


def test_shadow_mode_is_reported_apart_from_real_savings(memory, ui):
    memory.run(3000, id="r").shadow().compose([*TASK, *work(20)])
    for page in (ui.words("run", id="r"), ui.words("cost")):
        assert "Would have saved" in page and "Tokens saved" not in page
    step = ui.words("step", ref="r:42")
    assert "What Clew would have sent" in step and "cut, not sent" in step
