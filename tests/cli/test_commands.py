"""`clearhead replay` and `clearhead show`, as a user runs them."""

import json
from pathlib import Path

import pytest
from support.script import Script, noise
from support.upstream import Upstream
from support.validators import validate

from clearhead import Context, transcripts


@pytest.fixture
def replay(command):
    def replay(file, *flags):
        ran = command("replay", file, "--json", *flags)
        assert ran.code == 0, ran.err
        return json.loads(ran.out)[0]

    return replay


def requests_of(wire, rounds=12):
    script = Script(wire)
    return [script.request(), *(script.round(noise(n, 900 if n == 3 else 25)).request() for n in range(rounds))]


def write(name, *values):
    Path(name).write_text("".join(json.dumps(value, ensure_ascii=False) + "\n" for value in values), encoding="utf-8")
    return name


def figures(report):
    return {key: report[key] for key in ("steps", "compactions", "clearhead", "everything", "risk")}


def test_a_request_and_a_log_of_its_steps_give_the_same_figures(wire, replay):
    requests = requests_of(wire)
    report = replay(write("last.json", requests[-1]), "--budget", 3000)
    assert report["steps"] == 13 and report["compactions"] and report["shortened"] == 1
    assert report["clearhead"]["peak_tokens"] <= 3000 < report["everything"]["peak_tokens"]
    assert report["clearhead"]["dollars"] < report["everything"]["dollars"]
    assert figures(replay(write("all.jsonl", *requests), "--budget", 3000)) == figures(report)
    wrapped = [{"custom_id": "x", "body": request} for request in requests]
    assert figures(replay(write("batch.jsonl", *wrapped), "--budget", 3000)) == figures(report)


def test_the_bill_is_the_listed_price_of_cached_new_and_reply_tokens(replay):
    turns = [("user", " word" * 1992), ("assistant", " word" * 95), ("user", " word" * 895)]
    messages = [{"role": role, "content": content} for role, content in turns]
    report = replay(write("chat.json", {"model": "gpt-4o", "messages": messages}))
    dollars = (2000 * 2.5 + 100 * 10 + 2000 * 1.25 + 1000 * 2.5) / 1e6
    assert report["everything"] == {"peak_tokens": 3000, "mean_tokens": 2500, "cache_hits": 0.4, "dollars": dollars}


def test_a_summariser_in_the_settings_is_on_the_bill(replay):
    def report(model):
        with Upstream(lambda _: "All is well.") as upstream:
            Path("clearhead.toml").write_text(
                f'policy = "summary"\nsummariser = {{url = "{upstream.url}/v1", model = "{model}"}}'
            )
            return replay(write("run.json", requests_of("chat")[-1]), "--budget", 3000)

    cheap, dear = report("gpt-4o-mini"), report("gpt-4o")
    assert cheap["clearhead"]["dollars"] < dear["clearhead"]["dollars"] and cheap["everything"] == dear["everything"]
    assert "of the summariser in your settings" in dear["notes"][-1]


def test_a_higher_bill_is_reported_as_higher(command):
    assert "higher" in command("replay", write("short.json", Script("chat").round("ok").request())).out


def test_the_risk_counts_what_a_call_quoted_that_was_out_of_view(command, replay):
    builds = "\n".join(f"build_id_{number} ready" for number in (*range(1000, 2500), 77, *range(3000, 4500)))
    script = Script("chat").round(f"{builds}\nlast_name_88")
    file = write("run.json", script.round("ok", command="ship build_id_77 last_name_88 my_own_name").request())
    expected = {"steps": 1, "steps_in_view": 0, "quotes": 2, "quotes_in_view": 1, "passages": 0, "passages_in_view": 0}
    miss = {"step": 2, "kind": "quote", "text": "build_id_77", "path": "", "ref": "e3"}
    assert replay(file, "--misses")["risk"] == expected | {"misses": [miss]}
    assert "step 2: build_id_77" in command("replay", file, "--misses").out


def test_show_prints_each_steps_packet_as_it_was_sent(wire, command):
    with Context(id="job", budget=3000, store="journal.db", own_tools=True) as context:
        packets = [context.prepare(request) for request in requests_of(wire)]
    for packet in packets:
        shown = json.loads(command("show", "job", "--step", packet.step, "--store", "journal.db", "--json").out)
        assert (json.dumps(shown["request"]), shown["tokens"]) == (json.dumps(packet.request), packet.tokens)
    text = command("show", "--store", "journal.db").out
    assert all(part in text for part in ("job, step 13", "Layers: control", "(quote/1)", "[call bash]", "=== tool e25"))
    assert command("show", "--store", "journal.db", "--ref", "e9").out == noise(3, 900) + "\n"


def test_show_prints_each_search_once_with_what_it_rejected(command):
    def searches(step):
        return json.loads(command("show", "--step", step, "--store", "j.db", "--json").out)["searches"]

    hits = [{"text": f"Order totals include {region} tax.", "region": region} for region in ("EU", "US")]
    sources, script, asked = {"wiki": lambda _: hits, "down": lambda _: 1 / 0}, Script("chat"), {"query": "tax"}
    with Context(id="a", store="j.db", sources=sources, retrieval={"filters": {"region": "EU"}}) as context:
        context.prepare(script.request())
        answer = context.answer("context_recall", asked)
        assert [each["cause"] for each in searches(1)] == ["request", "model"]
        context.prepare(script.round(answer, tool="context_recall", arguments=asked).request())
    assert [[each["cause"] for each in searches(step)] for step in (1, 2)] == [["request"], ["model"]]
    assert (
        "Search for the user's request, in conversation, wiki, down: Find out why the order totals are wrong.\n"
        '  filters: {"filters":{"region":["EU"]}}\n'
        f"  outcome: found; shown: {searches(1)[0]['shown'][0]}\n"
        "  rejected: wiki, result 2: its region is US\n"
        "  failed: down: ZeroDivisionError: division by zero\n"
    ) in command("show", "--step", 1, "--store", "j.db").out


def test_show_reaches_every_fork(command):
    with Context(id="job", store="journal.db") as context:
        for result in ("first try", "second try"):
            context.prepare(Script("chat").round(result).request())
    assert "second try" in command("show", "--store", "journal.db").out
    assert "first try" in command("show", "--store", "journal.db", "--fork", 1).out


def test_each_replay_is_a_conversation_of_its_own_in_the_users_data_folder(command):
    file = write("my run.json", requests_of("chat")[-1])
    command("replay", file, file)
    assert command("show", "--list").out == "my-run  (13 steps)\nmy-run.2  (13 steps)\n"


def test_a_transcripts_text_cannot_steer_the_terminal(command):
    command("replay", write("run.json", Script("chat").round("\x1b]0;title\x07\x1b[2J[bold]x\rgone").request()))
    assert "\\x1b]0;title\\x07\\x1b[2J[bold]x\\rgone" in command("show").out


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_gives_the_same_figures(replay, encoding):
    clean = write("clean.jsonl", *requests_of("chat", 3))
    Path("saved.jsonl").write_bytes(Path(clean).read_text("utf-8").replace("\n", "\r\n\r\n").encode(encoding))
    assert figures(replay("saved.jsonl")) == figures(replay(clean))


def test_a_half_written_last_line_is_left_out_with_a_warning(command):
    data = Path(write("log.jsonl", *requests_of("chat", 3))).read_bytes()
    Path("log.jsonl").write_bytes(data[: data.rindex("🙂".encode()) + 2])
    code, out, err = command("replay", "log.jsonl")
    assert (code, err.count("\n")) == (0, 1) and "3 steps" in out
    assert err.startswith("warning: log.jsonl: line 4, column ") and err.endswith("so the line was left out\n")


USER = '{"role": "user", "content": "Hi"}'


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "the file is empty"),
        (b"\x1f\x8b\x08\xff", "line 1: not utf-8 text"),
        (b"a,b\n1,2\n", "line 1, column 1: not valid JSON"),
        (b'{\n "messages": [\n  {"role": ', "line 3, column 12: not valid JSON"),
        (b"{broken}\n{lines}\n", "line 1, column 2: not valid JSON"),
        (f"{USER}\n7\n".encode(), "line 2: expected an object, not int"),
        (b'{"name": "package"}', "unknown format"),
        (b'{"messages": [{"role": "human"}]}', "messages[0]: the role must be"),
        (b'{"messages": []}', "there is no request to replay"),
        (b'{"type": "session"}\n{"type": "message"}\n', "line 2: the key 'message' is missing"),
        (b"[" * 100_000, "the nesting is past the limit of 100 levels"),
        (b'[{"role": "user", "x": ' + b"[" * 200 + b"]" * 200 + b"}]", "item 1: the nesting is past the limit"),
    ],
    ids=range(12),
)
def test_a_bad_file_gets_one_line_with_the_cause_and_the_place(command, content, message):
    Path("bad.json").write_bytes(content)
    code, out, err = command("replay", "bad.json")
    assert (code, out, err.count("\n")) == (1, "", 1) and err.startswith(f"error: bad.json: {message}")


def test_a_file_past_the_size_limit_is_refused_unread(command):
    with Path("huge.json").open("wb") as file:
        file.truncate(transcripts.files.MAX_BYTES + 1)
    assert command("replay", "huge.json").err == "error: huge.json: the file is past the limit of 500 MB\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["replay", "missing.json"], "missing.json: No such file"),
        (["replay", "run.json", "--budget", "0"], "bad setting budget"),
        (["replay", "run.json", "--budget", "16k"], "--budget"),
        (["replay", "run.json", "--budgit", "1"], "--budget"),
        (["replay", "run.json", "--budget", "150"], "run.json: messages[1]: what cannot shrink is too large"),
        (["replay", "run.json", "--store", "run.json"], "file is not a database"),
        (["show", "--store", "none.db"], "there is no store at none.db"),
        (["show", "other"], "no conversation 'other'"),
        (["why", "two", "words"], "no conversation 'words': clearhead show --list"),
        (["forget"], "error: give a conversation's id"),
        (["show", "--step", "99"], "has no step 99: its steps are 1 to 2"),
        (["show", "--ref", "e99"], "there is no ref"),
    ],
)
def test_a_bad_argument_gets_one_line(command, arguments, message):
    command("replay", write("run.json", requests_of("chat", 1)[-1]))
    code, _, err = command(*arguments)
    assert code and err.count("\n") == 1 and message in err


def test_the_list_of_commands_cuts_no_description_short(command):
    assert "..." not in command("--help").out.partition("Commands:")[2]


def test_a_command_that_may_be_looking_in_the_wrong_store_says_so(command):
    hint = "give wrap or Context store="
    assert hint in command("why", "zebra").err
    command("replay", write("run.json", requests_of("chat", 1)[-1]))
    assert hint in command("why", "zebra").out
    assert hint not in command("why", "zebra", "run").out


def test_a_bad_file_does_not_stop_the_others(command):
    code, out, _ = command("replay", "missing.json", write("run.json", requests_of("chat", 1)[-1]))
    assert code == 1 and "2 steps" in out


@pytest.mark.parametrize(
    ("name", "format", "steps"),
    [
        ("claude-code-1.jsonl", "Claude Code", 36),
        ("claude-code-2.jsonl", "Claude Code", 105),
        ("claude-code-3.jsonl", "Claude Code", 34),
        ("mini-swe-agent-fenced.traj.json", "mini-swe-agent", 46),
        ("mini-swe-agent-tool-calls.traj.json", "mini-swe-agent", 113),
        ("openai-chat-support.json", "messages", 31),
        ("pi.jsonl", "pi", 430),
        ("swe-agent.traj", "SWE-agent", 17),
        ("terminal-bench-steps.json", "ATIF", 40),
    ],
)
def test_public_transcripts_replay_within_the_budget_as_valid_requests(public_data, name, format, steps):
    transcript = transcripts.read(public_data / "transcripts" / name)
    assert (transcript.format, transcript.steps, transcript.user_results) == (format, steps, "fenced" in name)
    context = Context(budget=16_000, own_tools=True, user_results=transcript.user_results)
    for number, exchange in enumerate(transcript.exchanges):
        packet = context.prepare(exchange.request)
        assert packet.tokens <= 16_000
        if packet.compaction or not number:  # the recorded signatures are not our validator's
            validate(transcript.wire.name, packet.request)
