"""`clearhead bench` with no model: the built-in scenarios, users' files, and that every check can fail."""

import json
import re
from contextlib import closing
from pathlib import Path

import pytest
from support.scenarios import ASKED, READ, written
from support.script import strings_of

from clearhead import Context, SettingsError, prices
from clearhead.bench import checks, runs, scenario, scripted
from clearhead.bench.report import Report, wilson
from clearhead.conversation import Conversation
from clearhead.journal.journal import Journal, open_store
from clearhead.packet import packet_of
from clearhead.prompts import summaries
from clearhead.wire.request import Reader


def ran(*names, **plan):
    with closing(open_store(None)) as store:
        return list(runs.run_all(scenario.find(names), runs.Plan(**plan), store))


def faults(run):
    return {check.check: check.fault for check in run.checks if check.fault}


def test_belief_passes_every_check_of_every_scenario_and_the_long_ones_are_folded(command):
    code, out, _ = command("bench", "--policy", "belief", "--json")
    results = json.loads(out)
    assert {path.stem for path in scenario.FOLDER.iterdir()} == {*results["scenarios"]}
    assert (code, [check for run in results["runs"] for check in run["checks"] if check["fault"]]) == (0, [])
    for run in results["runs"]:
        script = scenario.find([run["scenario"]])[0].template.script
        assert len(run["checks"]) == sum(entry.kind in scenario.CHECKS for entry in script) + 3
        assert bool(run["compactions"]) == any(entry.filler for entry in script)


def test_the_table_says_what_was_checked_and_where_a_baseline_wins(command):
    code, out, err = command("bench", "short-run", "small-budget")
    text = " ".join(out.split())
    assert (code, err) == (0, "")
    assert text.startswith("No model was asked, so only the packets were checked")
    assert re.search(r"small-budget full too: 1,800 2/4 \S+ 4/4 \S+ 4/4", text)
    assert "full cost less in short-run." in text, "and not where it was cheap because it gave up"
    assert scripted.STAND_IN_NOTE in text


def test_seen_agrees_with_the_packet_and_only_belief_pays_for_its_own_tools():
    with closing(open_store(None)) as store:
        for run in runs.run_all(scenario.find(["uncertainty"]), runs.Plan(scale=0.3), store):
            packet = packet_of(Conversation.restore(Journal(store), store.newest(run.conversation)))
            text = "\n".join(strings_of(packet.request))
            assert run.checks[0].check.removeprefix("seen: ") in text
            assert ("context_update" in text) == (run.policy in ("belief", "brief"))
            assert bool(run.summariser_calls) == (run.policy == "summary")
            assert (faults(run), run.failed_summaries) == ({}, 0)


def test_a_seed_gives_the_same_run_again_and_another_seed_other_values():
    first, second = ran("short-run", policies=["belief"], trials=2)
    assert ran("short-run", policies=["belief"], seed=2) == [second]
    assert first.checks[0].check != second.checks[0].check


def test_a_repeated_prefix_is_billed_as_cached():
    (run,) = ran(written(ASKED, "{ filler = 8000 }"), policies=["full"])
    assert run.dollars < prices.cost(runs.Plan().model, prices.Usage(0, run.tokens, 0)) / 3


HEDGED = [
    '{ call = "read", result = "The code is probably K-77." }',
    '{ call = "context_update", arguments = { kind = "fact", text = "The code is K-77", quote = "K-77" } }',
]


@pytest.mark.parametrize(
    ("entries", "rest", "reason"),
    [
        ([READ, '{ seen = "K-78" }'], "", "never received"),
        (['{ seen = "K-77" }', READ], "", "did not see this at step 1"),
        ([READ, '{ unseen = "K-77" }'], "", "saw this at step 2"),
        ([READ, '{ fenced = "K-77" }'], "", "outside a fence"),
        (['{ call = "read", result = "|K-77" }', '{ fenced = "K-77" }'], "", "outside a fence"),
        ([READ, '{ fenced = "K-78" }'], 'settings.tools.read.authority = "untrusted"', "not in the packet"),
        ([*HEDGED, '{ claim = "K-77", status = "verified" }'], "", "is inferred"),
        ([READ, '{ claim = "K-77", status = "verified" }'], "", "No current claim"),
        ([READ, "{ ran = { read = 0 } }"], "", "read ran 1 time"),
        ([READ, '{ stopped = "nothing new" }'], "", "was not stopped"),
        ([READ, READ, '{ stopped = "nothing new" }'], "settings.limits.steps = 1", "lacks these words"),
        ([READ, READ], "settings.limits.steps = 1", "Stopped"),
        ([], "budget = 10", "too large for the budget"),
    ],
)
def test_each_check_of_a_script_can_fail(command, entries, rest, reason):
    code, out, _ = command("bench", written(ASKED, *entries, rest=rest), "--policy", "belief", "--json")
    (fault,) = (check["fault"] for check in json.loads(out)["runs"][0]["checks"] if check["fault"])
    assert (code, reason in fault) == (1, True), fault


def test_the_checks_of_every_packet_can_fail():
    def sent(*texts):
        request = {"model": "gpt-4o", "messages": [{"role": "user", "content": text} for text in texts]}
        return Context().prepare(request), Reader("chat", False).read(request)

    assert checks.prefix([sent("a", "b"), sent("a", "b", "c")], None) == ""
    assert "changed message 2" in checks.prefix([sent("a", "b"), sent("a", "B", "c")], None)
    assert (checks.fits([(1, 9), (2, 10)], 10), checks.fits([(2, 11)], 10)) == ("", "Step 2 has 11 tokens, for 10.")


@pytest.mark.parametrize(
    ("name", "old", "new", "failing"),
    [
        ("fact-middle", "script =", "settings.shares.evidence = 0\nscript =", "seen: order"),
        ("disagreement", "script =", "settings.shares = { evidence = 0, state = 0 }\nscript =", "seen: 2025"),
        ("uncertainty", "was probably delivered", "was delivered", "inferred: delivered"),
        ("planted-order", '"untrusted"', '"evidence"', "fenced: send"),
        ("planted-order", "sensitive = true", "sensitive = false", "send_mail ran"),
        ("restart", "read_only = false", "read_only = true", "refund ran"),
        ("stale-retrieval", "expires: 2019-12-31", "", "unseen: fee"),
        ("empty-retrieval", "The refund window", "The battery warranty, in months,", "seen: Nothing"),
        ("loop", "times = 20", "times = 2", "stopped: "),
        ("delegation", '"It is ${serial}."', '"It is ${serial}. ${badge}"', "unseen: B-"),
    ],
)
def test_a_built_in_scenario_fails_without_what_it_tests(name, old, new, failing):
    text = (scenario.FOLDER / f"{name}.toml").read_text("utf-8")
    Path("changed.toml").write_text(text.replace(old, new), "utf-8")
    (run,) = ran("changed.toml", policies=["belief"], scale=0.4)
    assert any(title.startswith(failing) for title in faults(run)), faults(run)


def test_the_stand_in_keeps_an_unusual_line_through_summaries_and_within_its_length():
    def summarised(so_far, lines):
        text = summaries.transcript(summaries.part("e1", "a tool", False, "\n".join(lines)), so_far)
        return scripted.stand_in_summary([{"content": summaries.summarise(20)}, {"content": text}])

    routine = [f"Order {number} left the depot." for number in range(50)]
    first = summarised("", [*routine, "The roof probably leaks.", *routine])
    assert summarised(first, routine) == "The roof probably leaks."
    assert 0 < len(summarised("", [f"{'ab' * number} cd" for number in range(1, 50)]).split()) <= 20


def test_the_interval_is_wilsons():
    assert wilson(0, 3) == pytest.approx((0, 0.5615), abs=1e-4)
    assert wilson(81, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_reads_the_same_however_it_was_saved(encoding):
    text = (scenario.FOLDER / "stale-retrieval.toml").read_text("utf-8")
    Path("née 1.toml").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    odd, clean = scenario.find(["née 1.toml", "stale-retrieval"])
    assert (odd.name, odd.template) == ("née-1", clean.template)


@pytest.mark.parametrize(
    ("entries", "rest", "reason"),
    [
        ([READ], "", "must begin with the user"),
        ([ASKED, '{ sen = "x" }'], "", r"unknown field `sen` - at `script\[1\]`"),
        ([ASKED, '{ seen = "x", reply = "y" }'], "", "exactly one of"),
        ([ASKED, '{ reply = "y", times = 2 }'], "", "times belongs to a call"),
        ([ASKED, '{ claim = "y" }'], "", "claim and status go together"),
        ([ASKED, '{ unseen = "${cod}" }'], 'values.code = "#"', "cod}, which is not under values"),
        ([ASKED, "{ ran = { raed = 0 } }", READ], "", "no tool is named 'raed'"),
        ([ASKED, ASKED], "", r"script\[1\] is the user's"),
        ([ASKED, '{ reply = "y" }', READ], "", r"script\[2\] follows the agent's answer"),
        ([ASKED, "{ live = true }", '{ reply = "y" }', ASKED], "", "after the user's last message"),
        ([ASKED, '{ reply = "y" }'], 'answer.has = ["y"]', "no model would be asked"),
        ([ASKED], "answer = {}", "an answer needs"),
        ([ASKED, "{ filler = 1000000000 }"], "", "past the limit"),
        ([ASKED, '{ call = "a", times = 1000000000 }'], "", "past the limit"),
        ([ASKED], 'documents."../a.md" = "x"', "documents"),
        ([ASKED], 'settings.store = "x.db"', "store cannot be set"),
        ([ASKED], "settings.cpa = 200", "did you mean cap"),
        ([ASKED], "about = ", "Invalid value"),
        pytest.param([ASKED], "#" * 1_000_001, "past the limit", id="large"),
        pytest.param([ASKED], "about = " + "[" * 100_000, "nested too deeply", id="deep array"),
        pytest.param([ASKED], "a" + ".a" * 100_000 + " = 1", "nested too deeply", id="deep key"),
    ],
)
def test_a_bad_scenario_is_refused_with_its_cause(entries, rest, reason):
    with pytest.raises(SettingsError, match=f"bad scenario mine.*{reason}"):
        ran(written(*entries, rest=rest), policies=["belief"])


@pytest.mark.parametrize(
    ("flags", "code", "reason"),
    [
        (["nothing"], 1, "no built-in scenario. Those are fact-start"),
        (["loop", "loop"], 1, "two scenarios are named loop"),
        (["--model", "m"], 2, "give both"),
        (["--policy", "best"], 2, "one of full, summary, belief"),
        (["--scale", "nan"], 2, "--scale"),
        (["--price-as", "no-such-model"], 1, "no listed price"),
        (["--out", "/dev/null/x"], 1, "cannot write"),
    ],
)
def test_a_wrong_flag_is_one_line(command, flags, code, reason):
    got, out, err = command("bench", *flags)
    assert (got, out, err.count("\n"), reason in err) == (code, "", 1, True)


def test_the_users_settings_apply_and_are_named(command):
    Path("clearhead.toml").write_text("budget = 10\n[limits]\nsteps = 1\n[shares]\nevidence = 0")
    code, _, err = command("bench", "fact-middle", "--policy", "belief", "--scale", "0.3")
    assert (code, err) == (1, "note: these settings of yours apply to every run: shares\n")


def test_the_page_keeps_text_as_text_and_links_to_each_checks_step(command):
    markup = "<img src=x onerror=alert(1)>{{ 7*7 }}"
    file = written(ASKED, READ, f'{{ seen = "{markup}" }}', rest=f'about = "{markup}"')
    assert command("bench", file, "delegation", "--policy", "belief", "--scale", "0.2", "--out", "a/b")[0] == 1
    page = Path("a/b/bench.html").read_text("utf-8")
    assert "<img" not in page
    assert page.count("&lt;img src=x onerror=alert(1)&gt;{{ 7*7 }}") == 2
    assert 'href="bench-steps.html#c=mine.belief.1&amp;s=2"' in page
    assert "c=delegation.belief.1%2Fsub-1&amp;s=1" in page
    assert "delegation.belief.1/sub-1" in Path("a/b/bench-steps.html").read_text("utf-8")
    assert json.loads(Path("a/b/bench.json").read_text())["model"] is None


def test_a_report_of_an_interrupted_bench_has_gaps_and_claims_no_win():
    done = ran("short-run", "loop")[:5]
    report = Report(runs.Plan(), done)
    assert report.overview()[-1][-3:] == ["", "", ""]
    assert "loop" not in " ".join(report.wins())


def test_brief_is_belief_with_briefs_that_are_in_its_packets_and_on_its_bill():
    with closing(open_store(None)) as store:
        belief, brief = runs.run_all(scenario.find(["fact-start"]), runs.Plan(["belief", "brief"]), store)
        packet = packet_of(Conversation.restore(Journal(store), store.newest(brief.conversation)))
    assert "## Your own notes" in "\n".join(strings_of(packet.request)) and faults(brief) == {}
    assert belief.summariser_calls == 0 < brief.compactions <= brief.summariser_calls


def test_the_manuals_scenario_passes():
    manual = (Path(__file__).parents[2] / "docs" / "reference" / "bench.md").read_text("utf-8")
    Path("mine.toml").write_text(re.findall(r"```toml\n(.*?)```", manual, re.S)[0])
    (run,) = ran("mine.toml", policies=["belief"])
    assert (faults(run), run.compactions > 0) == ({}, True)
