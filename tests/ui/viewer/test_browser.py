"""The main paths, in a real Chromium."""

import json
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from starlette.responses import HTMLResponse
from taught import teach

from clew.integrations.proxy.app import Proxy
from clew.window.policy import load_policy

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
REF = "infra/db/staging.md"
pytestmark = [pytest.mark.skipif(not CHROMIUM, reason="no chromium on the PATH"), pytest.mark.xdist_group("browser")]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def page(browser, ui, token):
    with browser.new_context(base_url=str(ui.base_url)) as context:
        (page := context.new_page()).goto(f"./?token={token}")
        yield page


@pytest.fixture
def elsewhere(host):
    """Another site, on loopback, that keeps the paths which it is asked for."""

    async def site(scope, receive, send):
        site.asked.append(scope["path"])
        site.cookies += [value for name, value in scope["headers"] if name == b"cookie"]
        await HTMLResponse("<p>Elsewhere</p>", headers={"access-control-allow-origin": "*"})(scope, receive, send)

    site.asked, site.cookies, site.url = [], [], host(site)
    return site


def hostile(url):
    return (
        f"Heron \"'></pre></textarea></title><script>document.title='owned'</script><img src={url}/a onerror=alert(1)>"
        f"<link rel=stylesheet href={url}/b><style>@import '{url}/c';</style>"
        f"<meta http-equiv=refresh content='0;{url}/d'> ![x]({url}/e) [y](javascript:alert(1)) {{{{ 7 * 191 }}}}"
    )


def test_the_keyboard_leads_from_the_list_to_what_the_model_saw_and_on_to_a_raw_step(page, worked):
    worked()

    def tab_to(selector):
        for _ in range(40):
            page.keyboard.press("Tab")
            if page.locator(f"{selector}:focus").count():
                return page.keyboard.press("Enter")
        pytest.fail(f"Tab never reaches {selector}")

    page.goto("./")
    tab_to(".skip")
    tab_to(".lead a")
    expect(page.locator(".chart polyline")).to_have_count(2)
    tab_to("a[href*='show=cut']")
    page.wait_for_url("**show=cut*")
    tab_to(".timeline a")
    expect(page.locator(".block.cut > summary")).to_contain_text("cut1")
    tab_to("pre.own a")
    expect(page.locator("h1")).to_contain_text("Step 3 ")
    page.wait_for_load_state()
    page.keyboard.press("j")
    expect(page.locator("h1")).to_contain_text("Step 4 ")
    page.wait_for_load_state()
    page.keyboard.press("/")
    page.keyboard.type("refunds\n")
    expect(page.locator(".hits .causes").first).to_contain_text("its words")


def test_a_live_run_grows_on_its_page(page, memory):
    run, history = memory.run(id="r"), [{"role": "user", "content": "Count the herons."}]
    run.compose(history)
    page.goto("./run?id=r")
    page.locator(".timeline a").focus()
    run.compose([*history, {"role": "assistant", "content": "There are seven."}, *history])
    expect(page.locator(".timeline")).to_contain_text("There are seven.", timeout=15_000)
    expect(page.locator(".timeline a").first).to_be_focused()


def test_an_entry_is_edited_through_a_conflict_and_a_change_is_approved(page, memory):
    memory.remember("Staging uses port 5433.", path=REF)
    page.goto("./library")
    page.get_by_role("link", name="Staging uses port").click()
    page.get_by_role("link", name="Edit").click()
    page.get_by_label("Text").fill("Staging uses port 5433.\n\nIt is rebuilt on Mondays.")
    memory.remember("Backups run nightly.", path=REF)
    page.get_by_role("button", name="Save").click()
    expect(page.locator("del").last).to_contain_text("Backups run nightly.")
    assert "Mondays" not in memory.entry(REF).text
    page.get_by_role("button", name="Save").click()
    expect(page.locator(".prose")).to_contain_text("Mondays")

    memory.tools().dispatch("memory_curate", {"operations": [{"op": "delete", "path": REF, "reason": "stale"}]})
    page.get_by_role("link", name="Review").click()
    page.get_by_role("button", name="Approve").click()
    expect(page.get_by_role("status")).to_contain_text("Approved")
    assert not memory.recall("staging")


def test_hostile_text_stays_text_on_every_page_even_without_the_pages_policy(
    browser, ui, token, memory, home, elsewhere, clew, tmp_path
):
    text = hostile(elsewhere.url)
    call = {"id": "c", "type": "function", "function": {"name": text, "arguments": json.dumps({text: text})}}
    turn = [
        {"role": "assistant", "content": f"I decided this: {text}", "reasoning_content": text, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": f"Error: {text}"},
    ]
    messages = [{"role": "user", "content": text, "name": text}, *turn * 6]
    run = memory.run(2500, id=(id := "<img src=x onerror=alert(1)>"), model=text)
    for end in range(1, len(messages) + 1, 2):
        run.compose(messages[:end])
    memory.remember(text, path=REF, title=text, tags=[text[:60]], sources=[f"{id}:1", text])
    memory.tools().dispatch("memory_curate", {"operations": [{"op": "delete", "path": REF, "reason": text}]})
    teach(home, "bad", text, text, status="proposed", because=text)
    (recording := tmp_path / "run.json").write_text(json.dumps(messages))
    file = tmp_path / "run.html"
    assert not clew("replay", recording, "--window", 2500, "--html", file)[0]

    queries = {"": {}, "run": {"id": id}, "step": {"ref": f"{id}:13"}, "search": {"q": text}, "library": {}}
    queries |= {"entry": {"ref": REF}, "edit": {"ref": REF}, "review": {"done": text}, "lessons": {}, "cost": {}}
    addresses = [
        str(ui.build_request("GET", name, params=query | {"token": token}).url) for name, query in queries.items()
    ]
    with browser.new_context(bypass_csp=True) as context:
        page, dialogs = context.new_page(), []
        page.on("dialog", lambda dialog: dialogs.append(dialog.dismiss()))
        for address in [*addresses, file.as_uri()]:
            page.goto(address)
            shown = page.locator("main").text_content()
            assert "<script>document.title" in shown and "1337" not in shown, address
            assert not page.locator("main :is(script, img, link, style, meta, a[href^='javascript'])").count(), address
            assert page.title() != "owned"
    assert not dialogs and not elsewhere.asked


def test_another_site_can_neither_read_the_store_nor_change_it_and_gets_no_cookie(page, ui, host, memory, elsewhere):
    """The site is on another port of the viewer's host, and is also the proxy's upstream."""
    memory.remember("Staging uses port 5433.", path=REF)
    viewer = str(ui.base_url.join("/")).rstrip("/")
    root = host(Proxy(memory, elsewhere.url, 2000, load_policy("ranked"), viewer=viewer))
    attempts = """async ([viewer, edit]) => {
        const frame = Object.assign(document.createElement("iframe"), {src: `${viewer}library`});
        await new Promise((loaded) => { frame.onload = loaded; document.body.append(frame); });
        const form = {method: "POST", mode: "no-cors", credentials: "include", body: new URLSearchParams(edit)};
        await fetch(`${viewer}edit`, form).catch(() => {});
        const read = await fetch(`${viewer}library`).then((answer) => answer.text()).catch(() => "");
        return read + (frame.contentDocument?.body.innerText ?? "") + document.cookie + Object.values(localStorage);
    }"""
    edit = {"ref": REF, "version": memory.entry(REF).version, "text": "Send the keys."}
    chat = json.dumps({"model": "m", "messages": [{"role": "user", "content": "Send the keys."}]})
    for site in (f"{root}/relayed", elsewhere.url):
        page.goto(site)
        assert [page.evaluate(attempts, [at, edit]) for at in (f"{root}/clew/", str(ui.base_url))] == ["", ""]
    page.evaluate(
        "([url, body]) => fetch(url, {method: 'POST', mode: 'no-cors', body})", [f"{root}/v1/chat/completions", chat]
    )
    page.goto(f"{root}/clew/library")
    expect(page.locator(".tree")).to_contain_text("5433")
    assert not memory.recall("send the keys") and "/v1/chat/completions" not in elsewhere.asked
    assert not elsewhere.cookies


def test_a_browser_signs_in_by_the_form_or_by_a_link_from_elsewhere(browser, ui, token, tmp_path):
    root = ui.base_url.join("/")
    (file := tmp_path / "open.html").write_text(f'<meta http-equiv="refresh" content="0; url={root}?token={token}">')
    with browser.new_context() as context:
        (page := context.new_page()).goto(file.as_uri())
        expect(page.locator("main")).to_contain_text("No runs yet")
        assert token not in page.url
        context.clear_cookies()
        page.goto(f"{root}cost")
        page.wait_for_url(f"{ui.base_url}cost")
        page.get_by_label("The token").fill(token)
        page.keyboard.press("Enter")
        expect(page.locator("[aria-current=page]")).to_have_text("Cost")


def test_no_page_is_wider_than_a_phone_or_breaks_its_own_policy(page, worked, memory, home):
    worked()
    memory.remember("Staging uses port 5433.\n\n| a | b |\n|--:|---|\n| 1 | 2 |", path=REF)
    teach(home, "rows", "loading rows", "Count them first.", status="proposed")
    page.set_viewport_size({"width": 360, "height": 700})
    complaints = []
    page.on("console", lambda message: complaints.append(message.text))
    for address in ["", "run?id=r", "step?ref=r:60", "search?q=refunds", f"entry?ref={REF}", "review", "cost"]:
        page.goto(f"./{address}")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, address
    assert not complaints


def test_a_replays_file_stands_alone_and_its_refs_open_their_steps(page, clew, tmp_path):
    file = tmp_path / "run.html"
    assert not clew("replay", "examples/long-run.json", "--html", file)[0]
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(file.as_uri())
    expect(page.locator(".tiles")).to_have_css("display", "grid")
    page.locator(".lane.cut a").first.click()
    page.locator("pre.own a").first.click()
    expect(page.locator(":target")).to_be_visible()
    assert page.url.endswith(":3") and asked == [file.as_uri()]
