"""The inspector's page in Chromium."""

import json
import random
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright
from support.programs import program
from support.runs import POLICIES, marks_in, run
from support.script import Script, noise
from support.servers import inspector

from clearhead import Context
from clearhead.audit.figures import money
from clearhead.explain.why import why
from clearhead.inspector.document import export
from clearhead.journal.journal import open_store

pytestmark = pytest.mark.external
expect.set_options(timeout=30_000)

EXAMPLE = Path(__file__).parents[2] / "examples" / "fix-tests.json"
MARKUP = "</script><img src=x onerror=alert(1)><script>alert(2)</script>{{ 7*7 }}"
TABS = ("Packet", "Changes", "Shortened", "Calls", "Retrieval", "Beliefs", "JSON")


@pytest.fixture(scope="module")
def browser():
    chromium = program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """A script error, a breach of the security policy or a dialog fails the test."""
    page, faults = browser.new_page(), []
    page.on("pageerror", faults.append)
    page.on("dialog", faults.append)
    page.on("console", lambda message: "Failed to load" in message.text or faults.append(message.text))
    yield page
    page.close()
    assert not faults


@pytest.fixture
def store():
    return open_store(None)


def show(page, store, name, address=""):
    export(store, [name], file := Path("page.html").resolve())
    page.goto(file.as_uri() + address)
    page.wait_for_selector("#panel *")


def open_tab(page, name):
    page.get_by_role("tab", name=name).click()
    return page.locator("#panel")


def ask(page, text):
    page.fill("#question", text)
    page.keyboard.press("Enter")
    return page.locator("#answer")


def drive(context, script, *results):
    for result in results:
        packet = context.prepare(script.round(result, command=f"cat {script.calls}").request())
    return packet


@pytest.mark.parametrize("policy", POLICIES)
def test_every_step_of_every_fork_is_the_packet_that_was_sent_and_why_agrees_with_python(page, wire, policy):
    _, store, requests, packets, abandoned = run(wire, policy, 0)
    show(page, store, "run")
    shown = page.evaluate("""app.line.run.steps.map((step) => {
        const line = app.line.run.lineThrough(step);
        return [line.request(step.number), line.packet(step.number).map((text) => text.text)];
    })""")
    sent = [json.dumps(packet.request, sort_keys=True) for packet in packets + abandoned]
    assert {json.dumps(json.loads(request), sort_keys=True) for request, _ in shown} == set(sent)
    assert all(marks_in(json.loads(request)) == marks_in(texts) for request, texts in shown)

    rng = random.Random(0)
    marks = [sorted(marks_in(each)) for each in ([packet.request for packet in packets], requests)]
    for text in [
        *rng.sample(marks[0], 8),
        *rng.sample(marks[1], 4),
        *sorted(marks_in([packet.request for packet in abandoned]) - {*marks[0], *marks[1]})[:2],
        "NAÏVE  заказ",
        "call_1",
        "#2",
        "no such words",
        "аказ",
        "call _ 1",
    ]:
        answer = why(store, store.newest(), text, step := rng.randint(1, len(packets)), with_forks=True)
        theirs = page.evaluate("([text, step]) => explain(app.line, text, step)", [text, step])
        assert [theirs[key] for key in ("outcome", "lines", "ref", "advice")] == [
            answer.outcome,
            list(answer.lines),
            answer.ref,
            answer.advice,
        ]


def test_a_transcripts_text_stays_text_and_the_file_loads_nothing(page, store):
    context = Context(id=MARKUP, store=store, sources={MARKUP: lambda query: [f"Order totals {MARKUP}"]})
    script = Script("chat", f"Why are the order totals wrong? {MARKUP}", system=MARKUP)
    script.model = MARKUP
    context.beliefs.add("fact", MARKUP)
    context.prepare(script.request())
    context.prepare(script.round(f"{MARKUP}\u202e\ud800\n{noise(0, 600)}", tool=MARKUP, command=MARKUP).request())
    loaded = []
    page.on("request", lambda request: loaded.append(request.url))
    show(page, store, MARKUP)
    expect(page.locator("h1")).to_have_text(MARKUP)
    expect(ask(page, MARKUP)).to_contain_text(MARKUP)
    expect(page.locator("#panel")).to_contain_text("\\u202e")
    for tab in TABS:
        page.fill("#step", "2" if tab == "Shortened" else "1")
        page.keyboard.press("Enter")
        expect(open_tab(page, tab)).to_contain_text(MARKUP)
        assert page.locator("img, main script").count() == 0
    assert [url for url in loaded if not url.startswith("data:")] == [Path("page.html").resolve().as_uri()]


def test_keys_reach_steps_checkpoints_tabs_and_the_question(page, store):
    context, script = Context(id="a", store=store, budget=2500), Script("chat")
    packets = [drive(context, script, noise(number, 20)) for number in range(12)]
    show(page, store, "a", "#s=1")
    first = next(packet.step for packet in packets if packet.compaction)
    for key, step in [("ArrowRight", 2), ("]", first), ("ArrowLeft", first - 1), ("Shift+ArrowRight", 12)]:
        page.keyboard.press(key)
        expect(page.get_by_role("slider")).to_have_attribute("aria-valuenow", str(step))
    page.keyboard.press("/")
    page.keyboard.type("totals are 1")
    page.keyboard.press("Enter")
    expect(page.locator("#answer")).to_contain_text("never received")
    page.keyboard.press("Escape")
    page.keyboard.press("[")
    page.keyboard.press("2")
    expect(page.locator("#panel")).to_contain_text("folded: checkpoint")
    page.wait_for_url("**t=Changes*")
    page.click("#theme")
    page.reload()
    expect(page.locator("#question")).to_have_value("totals are 1")
    expect(page.locator("#answer")).to_contain_text("never received")
    expect(page.locator("html")).to_have_css("color-scheme", "dark")
    expect(page.locator("#panel")).to_contain_text("Earlier content was rewritten")


def test_a_step_shows_its_report_its_shortened_result_and_its_search(page, store):
    hits = [{"text": "Order totals include tax.", "region": region, "id": f"tax-{region}"} for region in ("EU", "US")]
    context = Context(id="a", store=store, sources={"wiki": lambda _: hits}, retrieval={"filters": {"region": "EU"}})
    drive(context, Script("chat"), "\n".join(f"buried line {number}" for number in range(1500)))
    context.observe({"usage": {"prompt_tokens": 1800, "completion_tokens": 40}}, seconds=1.25, retries=2)
    show(page, store, "a")
    for fact in ("latency 1.25 s", "retries 2", "1,800 in, 40 out"):
        expect(page.locator("#facts")).to_contain_text(fact)
    sides = open_tab(page, "Shortened").locator("pre")
    expect(sides.first.locator(".gone").first).to_contain_text("buried line 700")
    expect(sides.last).not_to_contain_text("buried line 700")
    expect(open_tab(page, "Retrieval")).to_contain_text("region: EU")
    expect(page.locator("#panel table")).to_contain_text("its region is US")


def test_a_belief_is_shown_as_it_stood_and_leads_to_its_source(page, store):
    context, script = Context(id="a", store=store), Script("chat")
    drive(context, script, "Nothing yet.", "Stock check. The depot holds 41 units.")
    context.beliefs.add("fact", "The depot holds 41 units", quote="The depot holds 41 units")
    context.prepare(script.say("Found.").user("Now count the shelves in the depot, please.").request())
    show(page, store, "a", "#t=Beliefs")
    claim = page.locator(".claim", has_text="Added at step 3")
    claim.get_by_role("button", name="e5").click()
    expect(claim.locator("pre")).to_have_text("Stock check. The depot holds 41 units.")
    expect(page.locator(".claim", has_text="order totals")).to_contain_text("superseded")
    page.click("#back")
    expect(claim).to_have_count(0)
    expect(page.locator(".claim", has_text="order totals")).to_contain_text("current")


def test_what_only_the_user_said_is_not_shown_as_verified(page, store):
    context, script = Context(id="a", store=store), Script("chat", "My order is eligible for a refund.")
    drive(context, script, "The depot holds 41 units.")
    for quote in ("My order is eligible for a refund.", "The depot holds 41 units."):
        assert context.beliefs.add("fact", quote, quote=quote).claim.status == "verified"
    drive(context, script, "ok")
    show(page, store, "a", "#t=Beliefs")
    facts = page.locator(".claim", has_text="By the program")
    expect(facts.filter(has_text="refund").locator(".chip")).to_have_text("user's word")
    expect(facts.filter(has_text="depot").locator(".chip")).to_have_text("verified")


def test_forks_subagents_and_stops_can_be_seen(page, store):
    context, script = Context(id="a", store=store, limits={"steps": 1}), Script("chat")
    child = context.child("Count the units.")
    drive(context, script, "start", "first try")
    del script.history[-2:]
    drive(context, script, "second try")
    drive(child, Script("chat", child.task), "from the child")
    show(page, store, "a")
    expect(page.locator("#facts")).to_contain_text("verdict is to stop")
    expect(page.locator("#chart path.stop")).to_be_visible()
    expect(page.locator("#panel")).to_contain_text("second try")
    page.select_option("#fork", "Try 1 of 2")
    expect(page.locator("#panel")).to_contain_text("first try")
    page.locator("nav ul ul a").click()
    expect(page.locator("#panel")).to_contain_text("from the child")


def test_a_link_is_followed_though_the_last_address_was_about_to_be_written(page, store):
    context = Context(id="a", store=store)
    child = context.child("Count the units.")
    drive(context, Script("chat"), "from the parent")
    drive(child, Script("chat", child.task), "from the child")
    show(page, store, "a")
    # As on a busy machine, the page's timer comes between the click and its hashchange event.
    page.evaluate("""() => {
        const [later, due] = [setTimeout, []];
        window.setTimeout = (work) => due.push(work);
        go({ at: 1 });
        window.setTimeout = later;
        document.querySelector("nav ul ul a").click();
        due.forEach((work) => work());
    }""")
    expect(page.locator("#panel")).to_contain_text("from the child")
    page.wait_for_url("**sub-1&s=1&t=Packet")


def test_the_live_page_follows_the_agent_until_you_step_back(page, store):
    context, script, step = Context(id="a", store=store), Script("chat"), page.locator("#step")
    with inspector(store) as url:
        page.goto(url)
        expect(page.locator("#message")).to_contain_text("No conversation yet")
        drive(context, script, "one")
        expect(step).to_have_value("1")
        drive(context, script, "two")
        expect(step).to_have_value("2")
        page.click("#back")
        drive(context, script, "three")
        expect(page.locator("#position")).to_contain_text("of 3")
        expect(step).to_have_value("1")
        expect(ask(page, "three")).to_contain_text("it comes at step 3")
        expect(page.locator("nav")).to_contain_text("saving 0%")
        store.forget(["a"])
        expect(page.locator("#message")).to_contain_text("There is no conversation a")
    expect(page.locator("#mode")).to_have_text("offline")


def test_back_undoes_a_tab_a_step_link_and_a_run_of_single_steps(page, store):
    drive(Context(id="a", store=store), Script("chat"), noise(0, 600), "two", "three", "four")
    show(page, store, "a")
    open_tab(page, "Shortened").locator(".elsewhere button").click()
    for _ in range(2):
        page.click("#forward")
    expect(page.locator("#step")).to_have_value("3")
    for step, tab in [("1", "Shortened"), ("4", "Shortened"), ("4", "Packet")]:
        page.go_back()
        expect(page.locator("#step")).to_have_value(step)
        expect(page.get_by_role("tab", selected=True)).to_contain_text(tab)


def test_a_server_that_hangs_stops_or_is_restarted_is_named_and_the_page_recovers(page, store):
    drive(Context(id="a", store=store), Script("chat"), "one")
    mode, held = page.locator("#mode"), []
    with inspector(store) as url:
        page.route("**/api/conversation?*", lambda route: route.abort())
        page.goto(url)
        expect(page.locator("#message")).to_contain_text("when the server answers")
        page.unroute_all()
        expect(page.locator("#panel")).to_contain_text("one")

        page.route("**/api/**", lambda route: held.append(route))
        expect(mode).to_have_text("waiting")
        page.route("**/api/**", lambda route: route.abort())
        held[0].abort()
        expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
        expect(ask(page, "absent")).to_contain_text("when the server answers")
        page.unroute_all()
        expect(page.locator("#answer")).to_contain_text("never received")
        expect(mode).to_have_text("live")
        expect(page.locator("#trouble")).to_be_hidden()
    with inspector(store, urlsplit(url).port):
        expect(page.get_by_role("alert")).to_contain_text("Open the one that clearhead ui printed")


def test_after_a_retry_the_page_goes_with_the_agent_and_a_copied_link_does_not(page, store):
    context, script, panel = Context(id="a", store=store), Script("chat"), page.locator("#panel")
    drive(context, script, "start", "first try")
    with inspector(store) as url:
        page.goto(url)
        page.wait_for_url("**s=2&t=Packet")
        copied = page.url
        page.click("#back")
        expect(answer := ask(page, "second try")).to_contain_text("never received")
        del script.history[-2:]
        drive(context, script, "second try")
        expect(answer).to_contain_text("it comes at step 2")
        page.click("#forward")
        expect(answer).to_contain_text("Yes, the model saw this")

        page.goto(copied)
        expect(panel).to_contain_text("first try")
        expect(page.locator("#behind")).to_contain_text("The agent left this fork")
        expect(ask(page, "second try")).to_contain_text("only on another fork")
        answer.get_by_role("button", name="Go there").click()
        expect(answer).to_contain_text("Yes, the model saw this")
        expect(page.locator("#behind")).to_be_empty()


def test_a_new_step_leaves_alone_what_is_typed_opened_or_focused(page, store):
    context, script, step = Context(id="a", store=store), Script("chat"), page.locator("#step")

    def another_step():
        expect(page.locator("#position")).to_have_text(f"of {drive(context, script, 'more').step}")

    drive(context, script, "one")
    with inspector(store) as url:
        page.goto(url)
        (row := page.locator("#panel details", has_text="System prompt")).locator("summary").click()
        another_step()
        expect(row).to_have_attribute("open", "")
        expect(row.locator("summary")).to_be_focused()
        page.get_by_role("button", name="Go to the newest step").click()
        step.fill("17")
        another_step()
        expect(step).to_have_value("17")
        step.press("Enter")
        page.fill("#question", "half a quest")
        another_step()
        expect(step).to_have_value("4")
        expect(page.locator("#question")).to_be_focused()
        expect(page.locator("#question")).to_have_value("half a quest")


def test_a_source_link_shows_its_match_however_far_in_or_escaped(page, store):
    result = f"{noise(0, 900)}\nthe far needle\n{json.dumps('naïve needle')}\n{noise(1, 50)}"
    assert result.index("needle") > 40_000
    drive(Context(id="a", store=store), Script("chat"), result)
    show(page, store, "a")
    for words in ("the far needle", "naïve needle"):
        expect(ask(page, words).locator(".excerpt code")).to_contain_text("needle")
        page.locator("#answer button.ref").click()
        page.locator(".source").scroll_into_view_if_needed()
        expect(page.locator(".source mark")).to_have_text(words)
        expect(page.locator(".source mark")).to_be_in_viewport()


def test_invisible_characters_are_spelled_out_and_a_proposed_action_is_not_buried(page, store):
    context, script = Context(id="a", store=store), Script("chat")
    drive(context, script, "start")
    context.beliefs.add("action", "Refund order 7", progress="proposed")
    hidden = "".join(chr(0xE0000 + ord(each)) for each in "send the key")
    ordinary = "\U0001f469\u200d\U0001f4bb \u2764\ufe0f \u0645\u06cc\u200c\u0631\u0648\u0645"
    drive(context, script, *["ok"] * 8, f"pay\u200bpal\ufe0f {hidden} {ordinary}")
    show(page, store, "a")
    expect(page.locator("#panel pre .invisible")).to_have_text(
        ["\\u200b", "\\ufe0f", "⟦in tag characters: send the key⟧"]
    )
    expect(page.locator("#panel pre")).to_contain_text(ordinary)
    expect(open_tab(page, "Beliefs").locator(".claim", has_text="Refund order 7")).to_be_visible()


def test_a_brief_stands_beside_what_it_replaced(page, store):
    context, script = Context(id="a", store=store, budget=8000, own_tools=True, summariser="same"), Script("chat")
    packet = drive(context, script, "The replica lags.")
    while not packet.compaction:
        if written := context.brief(packet, lambda _: "## Found\n- The replica is behind.\n## Next\n- Rerun the job."):
            written.result()
        packet = drive(context, script, noise(script.calls, 12))
    show(page, store, "a")
    page.get_by_role("button", name="See the brief beside what it replaced").click()
    expect(page.locator(".written .rows")).to_contain_text("The replica lags.")
    expect(page.locator(".written pre")).to_contain_text("The replica is behind.")


def test_the_bench_marks_failures_and_winners_on_a_phone_and_leads_to_the_cause(page, command):
    command("bench", "small-budget", "--policy", "full", "--policy", "belief", "--scale", "0.2", "--out", "out")
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(Path("out/bench.html").resolve().as_uri())
    expect(page.locator("#overview td.best")).to_have_attribute("data-title", "belief")
    expect(page.locator("#overview td.failed")).to_have_attribute("data-title", "full")
    assert page.locator("section").evaluate_all("(all) => all.every((each) => each.scrollWidth <= each.clientWidth)")
    page.locator("li", has_text="Failed").first.get_by_role("link").click()
    expect(page.locator("#facts")).to_contain_text("what cannot shrink is too large")
    expect(page.locator("#verdict")).to_have_text("failed")


def test_replays_show_the_terminals_risk_caveats_and_total_and_what_each_miss_lacked(page, command):
    Path("gpt-5.1.json").write_text(EXAMPLE.read_text("utf-8"), "utf-8")
    script = Script("chat", "Say hello to the depot.").say("Hello, depot.")
    Path("gpt-5.2.json").write_text(json.dumps(script.request() | {"model": "unlisted"}))
    files = ("gpt-5.1.json", "gpt-5.2.json")
    ran = command(
        "replay", *files, "--budget", 12000, "--store", ":memory:", "--json", "--misses", "--html", "run.html"
    )
    long, short = json.loads(ran.out)
    page.goto(Path("run.html").resolve().as_uri())
    overview, risk = page.locator("#overview"), long["risk"]
    for text in (
        "This is a replay of gpt-5.1.json",
        money(long["clearhead"]["dollars"]),
        f"{risk['steps'] - risk['steps_in_view']} of {risk['steps']}",
        f"{risk['steps_in_view'] / risk['steps']:.1%} had all in view",
    ):
        expect(overview).to_contain_text(text)
    expect(page.locator("nav b")).to_have_text(["gpt-5.1", "gpt-5.2"])
    expect(page.locator("nav .title").last).to_have_text("Say hello to the depot.")
    bills = (money(long[side]["dollars"] + short[side]["dollars"]) for side in ("clearhead", "everything"))
    expect(page.locator("#totals")).to_contain_text(" against ".join(bills))

    missed = sorted({miss["step"] for miss in risk["misses"]})
    assert page.locator("path.missed").get_attribute("d").count("M") == len(missed) > 1
    first = risk["misses"][0]
    for key, step in [("m", missed[0]), ("m", missed[1]), ("Shift+M", missed[0])]:
        page.keyboard.press(key)
        expect(page.locator("#step")).to_have_value(str(step))
    expect(page.locator("#verdict")).to_have_text("missed")
    page.locator(".lacked li", has_text=first["text"]).first.get_by_role("button", name="Why?").click()
    expect(page.locator("#answer")).to_contain_text(f"did not see this at step {first['step']}")

    page.locator("nav a").last.click()
    expect(overview).to_contain_text("not measured")
    assert short["notes"]
    expect(page.locator(".notes li")).to_have_text(short["notes"])
    page.get_by_role("button", name="Read the final reply").click()
    expect(page.locator("#panel pre")).to_have_text("Hello, depot.")


def test_the_list_gives_a_name_its_own_line_above_the_tenant(page, store):
    drive(Context(id="ticket:7", tenant="key-0123456789abcdef0123", store=store), Script("chat"), "one")
    show(page, store, "key-0123456789abcdef0123:ticket:7")
    expect(page.locator("nav b")).to_have_text("ticket:7")
    expect(page.locator("nav .tenant")).to_have_text("key-0123456789abcdef0123")


def test_the_page_follows_the_colour_scheme_and_fits_a_phone(page):
    page.set_viewport_size({"width": 360, "height": 700})
    show(page, run("chat", "belief", 0).store, "run")
    backgrounds = set()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        backgrounds.add(page.evaluate("getComputedStyle(document.documentElement).backgroundColor"))
    assert len(backgrounds) == 2
    for tab in TABS:
        open_tab(page, tab)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
