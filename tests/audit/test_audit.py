"""The bill, the risk and the signs of harm, as they are worked out from a journal."""

import json
from pathlib import Path

import httpx2
import pytest
from prometheus_client.parser import text_string_to_metric_families
from support.script import Script, noise, text_of
from support.servers import proxy
from support.upstream import Upstream

from clearhead import Context
from clearhead.audit.auditor import audit
from clearhead.audit.figures import Risk, Totals
from clearhead.audit.origin import Origin
from clearhead.audit.running import RunningAudit
from clearhead.hosting import last_prepared
from clearhead.journal.journal import open_store

SOURCE = "\n".join(f"    total_{number} = price_of(order, line={number}) * rate" for number in range(40))


class Run:
    """A scripted conversation in a store of its own."""

    def __init__(self, wire="chat", model="gpt-4o", task="Mend the totals.", **settings):
        self.store, self.now, self.script = open_store(None), 1_000.0, Script(wire, task)
        self.script.model = model
        self.context = Context(id="a", store=self.store, clock=lambda: self.now, **settings)
        self.running, self.told = RunningAudit(Origin()), Totals()

    def step(self, *results, **call):
        if results:
            self.script.round(*results, **call)
        packet = self.context.prepare(self.script.request())
        self.running.note(last_prepared(self.context))
        self.told.add(self.running.news())
        return packet

    def until_folded(self):
        first = self.step().checkpoint
        while self.step(noise(self.script.calls, 20), command=f"make {self.script.calls}").checkpoint < first + 2:
            pass

    @property
    def steps(self):
        return list(audit(self.store, "a").steps.values())

    @property
    def totals(self):
        return audit(self.store, "a").totals()


@pytest.mark.parametrize(
    ("marker", "idle", "write", "is_hit"),
    [(None, 10, 3, False), ({}, 10, 3.75, True), ({}, 400, 3.75, False), ({"ttl": "1h"}, 400, 6, True)],
)
def test_anthropics_cache_is_billed_as_its_markers_ask(marker, idle, write, is_hit):
    run = Run("anthropic", "claude-sonnet-4-5", noise(1, 100))
    if marker is not None:
        block = {"type": "text", "text": noise(1, 100), "cache_control": {"type": "ephemeral", **marker}}
        run.script.history[0]["content"] = [block]
    first = run.step().tokens
    run.now += idle
    second = run.step("ok").tokens
    cached, reply = first * is_hit, run.steps[0].reply_tokens
    dollars = (first * write + reply * 15 + cached * 0.3 + (second - cached) * write) / 1e6
    assert reply and run.totals.clearhead.dollars == run.totals.everything.dollars == pytest.approx(dollars)


def test_no_saving_is_counted_once_everything_would_overflow_the_window():
    run = Run(model="gpt-4", budget=3_000)
    for number in range(24):
        run.step(noise(number, 20), command=f"make {number}")
    beyond = [each.totals() for each in run.steps if each.is_beyond_window]
    assert [each.is_beyond_window for each in run.steps] == [sum(each.everything) > 8_192 for each in run.steps]
    assert beyond and all(each.saved_dollars == 0 for each in beyond) and run.totals.saved_dollars > 0
    assert "window of 8,192 tokens" in audit(run.store, "a").notes()[-1]


def usage(cached, new, output=0):
    details = {"cached_tokens": cached}
    return {"usage": {"prompt_tokens": cached + new, "completion_tokens": output, "prompt_tokens_details": details}}


def dollars(cached, new, output=0):
    """At GPT-4o's prices."""
    return pytest.approx((1.25 * cached + 2.5 * new + 10 * output) / 1e6, rel=0.002)


def after_an_appended_step():
    run = Run(budget=6_000)
    run.until_folded()
    run.step(noise(0, 5))
    assert run.steps[-1].packet.cached and not run.steps[-1].is_compacted
    return run, run.steps[-1].packet, run.steps[-1].everything


def test_reported_usage_is_billed_as_it_is_and_scales_the_other_side():
    run, packet, everything = after_an_appended_step()
    run.context.observe(usage(2 * packet.cached, 2 * packet.new, 500))
    after = run.steps[-1].totals()
    assert after.clearhead.dollars == after.reported_dollars == dollars(2 * packet.cached, 2 * packet.new, 500)
    assert after.everything.dollars == dollars(2 * everything.cached, 2 * everything.new, 500)


def test_a_provider_that_caches_nothing_gives_neither_side_hits():
    run, packet, everything = after_an_appended_step()
    run.context.observe(usage(0, sum(packet)))
    after = run.steps[-1].totals()
    assert after.clearhead.dollars == dollars(0, sum(packet))
    assert after.everything.dollars == dollars(0, sum(everything))


def test_hits_that_we_did_not_expect_are_no_saving():
    run = Run(task=noise(1, 100))
    sent = run.step().tokens
    run.context.observe(usage(sent - 50, 50))
    assert run.totals.clearhead.dollars == run.totals.everything.dollars == dollars(sent - 50, 50)


def test_the_hits_that_a_compaction_loses_are_not_taken_from_the_other_side():
    run = Run(budget=6_000)
    run.script.system = noise(1, 110)
    run.until_folded()
    packet, everything = run.steps[-1].packet, run.steps[-1].everything
    run.context.observe(usage(0, sum(packet)))
    assert packet.cached and run.steps[-1].totals().everything.dollars == dollars(everything.cached, everything.new)


@pytest.mark.parametrize("is_streamed", [False, True])
def test_observed_and_live_traffic_get_the_same_bills(command, is_streamed):
    totals, extra = {}, {"stream": True, "stream_options": {"include_usage": True}} if is_streamed else {}
    for kind in ("observed", "live"):
        script, store = Script("chat"), str(Path(f"{kind}.db").resolve())
        with (
            Upstream(lambda _: noise(1, 100)) as upstream,  # the agent keeps none of it, as of a model's reasoning
            proxy(upstream.url, store, observe=kind == "observed", settings={"budget": 50_000, "cap": 1_000}) as url,
            httpx2.Client(trust_env=False) as http,
        ):
            for number in range(6):
                assert http.post(f"{url}/v1/chat/completions", json=script.request() | extra).status_code == 200
                script.round(noise(number, 100), command=f"make {number}")
        totals[kind] = json.loads(command("report", "--store", store, "--json").out)[kind]["total"]
    observed, live = totals["observed"], totals["live"]
    assert observed["reported_calls"] == live["reported_calls"] == 6
    assert observed["everything"]["dollars"] == observed["reported_dollars"] > observed["clearhead"]["dollars"]
    assert live["clearhead"]["dollars"] == live["reported_dollars"]
    for side in ("everything", "clearhead"):  # of each pair, one is reported and the other estimated
        assert observed[side]["dollars"] == pytest.approx(live[side]["dollars"], rel=0.05)


def test_a_path_that_a_checkpoint_gives_relative_to_its_folder_is_in_view():
    folder, run = "/home/someone/projects/shop", Run(budget=3_000)
    listing = [f"{folder}/src/{name}.py" for name in ("cart", "tax", "ship")]
    run.step("\n".join([*listing, noise(0, 30)]), command="./list")
    run.step("Nothing.", command="./list")  # the first listing is now out of date, and so is not kept
    for name in ("cart", "tax"):
        run.step("Sent.", tool="bash", arguments={"command": f"scp {folder}/src/{name}.py web:", "workdir": folder})
    run.until_folded()
    shown = text_of(run.step().request)
    assert "src/cart.py" in shown and listing[0] not in shown
    run.step("ok", command=f"wc {listing[0]} {listing[2]}")
    assert [(need.text, need.is_in_view) for need in run.steps[-2].needs] == [
        (listing[0][1:], True),
        (listing[2][1:], False),
    ]


def test_an_edit_needs_its_whole_passage_in_view():
    lines = SOURCE.split("\n")
    numbered = "\n".join(f"{number:>6}\t{line}" for number, line in enumerate(lines, 1))
    edit = {"tool": "edit", "arguments": {"path": "a.py", "old_string": "\n".join(lines[3:6]), "new_string": "pass"}}
    run = Run()
    run.step(numbered, tool="read_file", arguments={"path": "a.py"})
    run.step("Edited.", **edit)
    assert (run.totals.risk.passages, run.totals.risk.passages_in_view) == (1, 1)

    # Each of its lines is in view, but not as one passage.
    run = Run(budget=3_000)
    run.step(numbered, command="./dump")
    run.until_folded()
    run.step("\n--\n".join(lines[3:6]), command="./find")
    run.step("Edited.", **edit)
    assert [(need.kind, need.path, need.ref) for need in run.steps[-2].lacked] == [("passage", "a.py", "e3")]


def test_a_figure_in_an_answer_counts_as_quoted():
    run = Run()
    run.step("\n".join(f"fare {number}.50" for number in range(1_000, 9_000)), tool="fares", arguments={"to": "Oslo"})
    run.script.say("It costs 4321.50, not 12345.").user("Thanks.")
    run.step()
    assert [(need.text, need.is_in_view) for need in run.steps[0].needs] == [("4321.50", False)]


def test_with_nothing_to_measure_there_is_no_percentage_and_a_miss_is_never_100():
    run = Run()
    run.step()
    run.step("ok")
    assert "not measured" in run.totals.risk.in_words() and "%" not in run.totals.risk.in_words()
    assert Risk(steps=10_000, steps_in_view=9_999).share == "99.9%"


def test_each_sign_of_harm_is_counted_once_and_only_after_a_checkpoint(wire):
    run, read = Run(wire, budget=3_000, own_tools=True), {"tool": "read_file", "arguments": {"path": "a.py"}}
    failure = "Error: old_string not found in a.py"
    edit = {"tool": "edit", "arguments": {"path": "a.py", "old_string": "x = 1", "new_string": "x = 2"}}
    run.step()
    run.step(SOURCE, **read)
    run.step(failure, **edit)
    run.until_folded()
    assert not run.totals.signs
    run.step(noise(99, 5), **read)  # other text, so no re-read
    run.step(SOURCE, **read)
    run.step(failure, **edit)
    run.step("Nothing.", tool="context_recall", arguments={"ref": "e3"})
    run.script.history[0] = Script(wire, "Mend the sums.").history[0]  # a fork brings all these messages again
    run.step("ok")
    assert +run.totals.signs == +run.told.signs == {"rereads": 1, "failed_edits": 1, "recalls": 1}


def test_a_failed_brief_and_a_stop_are_counted():
    def fail(messages):
        raise OSError("no route")

    run = Run(budget=4_000, summariser=fail, limits={"steps": 14})
    while not run.step(noise(run.script.calls, 20), command=f"make {run.script.calls}").enforce:
        pass
    signs = [sign for each in run.steps for sign in each.signs]
    assert ("failed_briefs", "no route") in signs and run.totals.signs["stops"] == 1
    assert not any("no route" in text for kind, text in signs if kind == "warnings")
    assert run.steps[-1].totals().clearhead.dollars == 0


def test_a_running_audit_adds_up_to_the_journals_through_retries_and_forks(wire):
    run = Run(wire, budget=3_000)
    run.until_folded()
    run.step()
    run.script.history[-1:] = Script(wire).round("another result").history[-1:]
    run.script.history = json.loads(
        json.dumps(run.script.history).replace('"call_0"', f'"call_{run.script.calls - 1}"')
    )
    run.step()
    run.step("ok")
    assert len({each.step.parent for each in run.steps}) < len(run.steps)
    assert (run.told.clearhead, run.told.everything) == (run.totals.clearhead, run.totals.everything)


def test_a_running_audit_that_starts_late_still_knows_what_is_cached():
    run = Run(budget=3_000)
    run.until_folded()
    run.running, run.told = RunningAudit(Origin()), Totals()
    run.step("ok")
    last = run.steps[-1].totals()
    assert last.everything.cached and (run.told.clearhead, run.told.everything) == (last.clearhead, last.everything)


def test_a_running_audit_keeps_nothing_of_the_conversations_before():
    context, running = Context(), RunningAudit(Origin())
    for number in range(5):
        context.prepare(Script("chat", f"Task {number}.").request())
        running.note(last_prepared(context))
        assert running.news().steps == 1
    assert len(running._auditor.steps) == len(running._auditor._seen) == 1


@pytest.mark.parametrize(("observe", "series", "kind"), [(False, "billed", "live"), (True, "observed", "observed")])
def test_the_metrics_and_the_report_agree(command, observe, series, kind):
    script, settings = Script("chat"), {"budget": 3_000, "summariser": "none"}
    with (
        Upstream(lambda _: "Go on.") as upstream,
        proxy(upstream.url, str(Path("j.db").resolve()), observe=observe, settings=settings) as url,
        httpx2.Client(trust_env=False) as http,
    ):
        for number in range(16):
            assert http.post(f"{url}/v1/chat/completions", json=script.request()).status_code == 200
            script.round(SOURCE, tool="read_file", arguments={"path": "a.py"}) if number % 14 == 0 else script.round(
                noise(number, 20), command=f"make {number}"
            )
        page = http.get(f"{url}/metrics").text
    samples = [each for family in text_string_to_metric_families(page) for each in family.samples]
    found = {(each.name, *each.labels.values()): each.value for each in samples}
    total = json.loads(command("report", "--store", "j.db", "--json").out)[kind]["total"]
    for label, side in (("original", "everything"), ("packet", "clearhead")):
        assert found[f"clearhead_{series}_dollars_total", label] == pytest.approx(total[side]["dollars"], abs=1e-8)
    assert {sign: found["clearhead_harm_signs_total", sign] for sign in total["signs"]} == total["signs"]
    assert total["compactions"] and total["signs"]["rereads"] == 1
