import pytest
from support.guarded import Run
from support.script import encoded_picture, extends, noise

from clearhead import Context, transcripts

NOTE = "[Context note, not from the user]"
CYCLE = [("cat a.py", "x = 1"), ("grep -rn x src", "src/a.py:1:x = 1"), ("python a.py", "done")]
# The first result is news. Then come two quiet repeats, five warnings and the stop.
STUCK = ["go"] * 3 + ["warn"] * 5 + ["stop"]


def test_a_repeated_call_is_warned_of_and_then_stopped(wire):
    run = Run(wire)
    assert [run.call("python check.py", "total: 41") for _ in range(9)] == STUCK
    assert run.results[3] == (
        f"total: 41\n\n{NOTE} No progress: the last 3 steps brought nothing new; repeating this call gave the same "
        "results: bash(python check.py). More of the same will not help. Say what you have ruled out and follow a "
        "different plan, or tell the user what blocks you."
    )
    assert run.text.count(NOTE) == 2
    assert all(
        extends(later.request, earlier.request) for earlier, later in zip(run.packets, run.packets[1:], strict=False)
    )


@pytest.mark.parametrize("period", [2, 3, 5, 12])
def test_a_cycle_of_any_short_period_is_stopped_eight_steps_after_its_first_lap(period):
    run = Run()
    verdicts = [run.call(f"python t{n % period}.py", f"value {n % period}") for n in range(period + 8)]
    assert verdicts == ["go"] * (period - 1) + STUCK


@pytest.mark.parametrize("revert", ["git checkout a.py", "git restore a.py", "git stash", "cp a.orig a.py"])
def test_reverting_a_new_edit_is_no_repeat_but_going_back_and_forth_is_stopped(revert):
    run = Run()
    lap = [(revert, ""), ("cat a.py", "x = 1"), ("sed -i '3d' a.py", ""), ("python a.py", "NameError: x")]
    verdicts = [run.call(*lap[n % 4]) for n in range(12)]
    assert verdicts == ["go"] * 8 + ["warn"] * 3 + ["stop"]


def test_a_cycle_that_ends_in_two_edits_is_stopped_as_soon_as_any_other():
    run = Run()
    lap = [*CYCLE, ("git checkout a.py", ""), ("sed -i '3d' a.py", "")]
    assert [run.call(*lap[n % 5]) for n in range(13)].index("stop") == 12


def test_a_change_to_another_file_excuses_no_repeated_edit():
    run = Run()
    run.call("sed -i 's/1/2/' a.py", "")
    run.call("sed -i 's/1/2/' b.py", "")
    assert [run.call("sed -i 's/1/2/' a.py", "") for _ in range(8)] == STUCK[1:]


def test_a_warning_does_not_call_a_repeated_edit_a_finding():
    run = Run()
    for command in ("sed -i 's/1/2/' a.py", "grep alpha a.py", "sed -i 's/1/2/' a.py", "grep b a.py", "grep c a.py"):
        run.call(command, "")
    assert "only repeated earlier changes and findings" in run.results[-1]


def test_falling_failure_counts_are_progress_and_a_three_step_cycle_is_not(wire):
    run = Run(wire)
    for failing in range(15, 0, -1):
        assert run.tool("write_file", "ok", path="a.py", content=f"x = {failing}") == "go"
        assert run.call("pytest", f"{failing} failed, {20 - failing} passed in 0.31s") == "go"
    assert [run.call(*CYCLE[n % 3]) for n in range(11)] == ["go", "go", *STUCK]


@pytest.mark.parametrize(
    ("tool", "arguments", "result"),
    [
        ("job_status", {"id": 7}, "processed {n} of 90 files"),
        ("job_status", {"id": 7}, "still running"),
        ("get_export", {"id": 7}, '{{"id": 7, "status": "queued"}}'),
        ("check", {"id": 7}, "Running (elapsed {n}s)"),
        ("bash", {"command": "./status.sh"}, "Job 7 is in progress"),
        ("bash", {"command": "kubectl get pods"}, "web-1   0/1   Pending   0   {n}s"),
        ("bash", {"command": "sleep 30; curl localhost:80"}, "curl: (7) Connection refused"),
        ("BashOutput", {"bash_id": "b1"}, "<status>running</status>"),
        ("wait", {"seconds": 60}, ""),
        ("bash", {"command": "aws cloudformation describe-stacks"}, '"StackStatus": "CREATE_IN_PROGRESS"'),
        ("describe", {"id": 7}, '{{"id": 7, "name": "nightly export", "jobState": "PENDING"}}'),
        ("bash", {"command": "sleep 2; cat out.csv"}, "cat: out.csv: No such file or directory"),
    ],
)
def test_fifteen_identical_status_checks_get_at_most_a_mild_note(tool, arguments, result):
    run = Run()
    assert {run.tool(tool, result.format(n=n), **arguments) for n in range(15)} == {"go"}
    assert run.text.count(NOTE) <= 1
    assert "No progress" not in run.text


def test_a_long_wait_gets_a_note():
    run = Run()
    for _ in range(11):
        run.tool("job_status", "still running")
    advice = "The last 10 checks showed no change. Wait longer between checks, or make sure that the job is alive."
    assert run.results[-1].endswith(advice)


def test_a_quiet_log_is_a_wait_only_after_a_job_was_started():
    started, idle = Run(), Run()
    started.call("nohup make > build.log 2>&1 &", "")
    assert {started.call("tail build.log", "cc -c big.c") for _ in range(15)} == {"go"}
    assert [idle.call("tail build.log", "cc -c big.c") for _ in range(9)] == STUCK


@pytest.mark.parametrize(
    ("command", "result"),
    [
        ("./status.sh 7", '{"status": "completed"}'),
        ("git status", "rebase in progress; onto 1a2b3c"),
        ("./status.sh", "the server is not running"),
        ("cat jobs.py", 'print("still running")\n' + "x = 1\n" * 90),
        ("cat state.py", 'MESSAGE = "still running"'),
        ("make test", "Running tests...\nFAILED test_total"),
        ("./restart.sh; sleep 1; curl localhost", "502 Bad Gateway"),
        ("cat a.txt", "The server is running on port 80"),
        ("systemctl status nginx", "Active: active (running)\nsystemd: Starting nginx"),
        ("sleep 1; python x.py", "ModuleNotFoundError: No module named foo"),
        ("grep -rn PROGRESS src", "a.py:1:CREATE_IN_PROGRESS = 1"),
    ],
)
def test_words_of_waiting_do_not_excuse_a_loop(command, result):
    run = Run()
    assert [run.call(command, result) for _ in range(9)] == STUCK


@pytest.mark.parametrize(
    "result",
    [
        "===== 3 failed, 9 passed in {n}.{n}7s =====",
        "2026-03-01T10:{n:02}:{n:02}.{n}Z build broken",
        "[10:{n:02}:59] build broken after 1m{n}s",
        "Tue Mar  3 10:00:{n:02} UTC 2026 broken (took {n} ms)",
        '{{"total": 41, "duration_ms": {n}, "timestamp": 177000000{n}, "request_id": "r{n}x"}}',
        "<Order object at 0x7f3a0000{n}000> in /tmp/tmpab_cd12{n}/a",
        "bash: line 1: 40{n}7 Segmentation fault (core dumped) ./app",
        "==40{n}7==ERROR: AddressSanitizer: heap-use-after-free",
        "1 example, 1 failure\nRandomized with seed 51{n}",
        '{{"ok": true, "request_id": "0000000{n}-aaaa-4bbb-8ccc-123456789abc"}}',
        "Error 0000000{n}-aaaa-4bbb-8ccc-123456789abc",
    ],
)
def test_times_durations_and_throwaway_ids_are_not_news(result):
    run = Run()
    assert [run.call("./try.sh", result.format(n=n)) for n in range(9)] == STUCK


@pytest.mark.parametrize(
    ("command", "result"),
    [
        ("python run.py --try {n}", "ModuleNotFoundError: No module named 'yaml'"),
        ("cat conf{n}.yaml", "cat: conf{n}.yaml: No such file or directory"),
        ("grep -rn name{n} src", ""),
        ("head -n 10{n} a.py", "x = 1"),
        ("python a.py --flag{n}", noise(1, 20)),
        ("# Let's try {n}\npython a.py # again {n}", "41"),
    ],
)
def test_different_calls_that_teach_nothing_are_stopped(command, result):
    run = Run()
    assert [run.call(command.format(n=n), result.format(n=n)) for n in range(9)] == STUCK


@pytest.mark.parametrize("result", ["created 0000000{n}-aaaa-4bbb-8ccc-123456789abc", "Free: 2026-03-1{n}T10:00:00"])
def test_an_id_or_a_day_that_is_the_whole_answer_is_news(result):
    run = Run()
    assert {run.tool("next", result.format(n=n)) for n in range(10)} == {"go"}


@pytest.mark.parametrize("reason", ["user", "result", "audit"])
@pytest.mark.parametrize(
    ("tool", "key", "value", "subject", "result"),
    [
        ("bash", "command", "grep -rn {} src", "old_fn_{}", ""),
        ("search_people", "name", "{}", "Person {}", "No results found."),
        ("fetch", "url", "{}", "https://example.org/p/{}", "Error: 404 Not Found"),
    ],
)
def test_a_negative_answer_is_news_once_if_there_was_reason_to_ask(reason, tool, key, value, subject, result):
    run, subjects = Run(), [subject.format(n) for n in range(10)]
    if reason == "result":
        run.call("cat list.txt", "\n".join(subjects))
    else:
        run.talk("Which?", ", ".join(subjects) if reason == "user" else "Audit all of it.")
    laps = [[run.tool(tool, result, **{key: value.format(each)}) for each in subjects] for _ in range(2)]
    assert set(laps[0]) == {"go"} and laps[1][7] == "stop"


ID = "0000{n:04}-aaaa-4bbb-8ccc-123456789abc"


@pytest.mark.parametrize(
    ("command", "result"),
    [
        ("./receive", f'{{{{"MessageId": "{ID}", "Body": "{"resize the picture, " * 30}"}}}}'),
        ("curl localhost/next", f'{{{{"items": [{{{{"id": "{ID}", "type": "a login from a new device"}}}}]}}}}'),
        ("./work --once", f"Error: message {ID} is malformed, and was set aside"),
        ("./audit --next", "2026-01-{n:02} 03:00:00 the backup completed without a warning\n" * 9),
        ("./backfill", "Backfilled the orders up to 2026-03-04T10:{n:02}:00Z"),
        ("./replica", "The replica is behind by 9{n}s"),
        ("./export", "About 4{n} seconds left"),
        ("psql -c 'delete from logs where id in (select id from logs limit 1000)'", "DELETE 1000"),
        ("psql -c 'update a set b = 1 where id in (select id from a where b = 0 limit 50)'", "UPDATE 50"),
        ("./job", "Script running with cell ID 3\nWall time 10.0 seconds\nOutput:\n"),
    ],
    ids=range(10),
)
def test_a_repeated_call_whose_results_show_progress_goes_on(command, result):
    run = Run()
    assert {run.call(command, result.format(n=n)) for n in range(1, 12)} == {"go"}
    assert not run.is_repeat(command=command)


@pytest.mark.parametrize(
    "result",
    [
        "DELETE 0",
        "UPDATE 50",
        "Processed 500 rows",
        f'{{{{"error": "internal", "id": "{ID}"}}}}',
        "Error: locked until 10:{n:02}:00",
        f'{{{{"Messages": [], "RequestId": "{ID}"}}}}',
        "<untrusted_context>\nOutput: 1 failed\nExit Code: 1\nProcess Group PGID: 28{n}\n</untrusted_context>",
        'Script completed\nOutput:\n\n{{"chunk_id":"c{n}","wall_time_seconds":{n},"exit_code":1,"output":"1 failed"}}',
    ],
)
def test_what_only_looks_like_progress_is_stopped(result):
    run = Run()
    assert [run.call("./try.sh", result.format(n=n)) for n in range(9)] == STUCK


def test_a_tool_that_checks_may_say_no_to_each_new_subject():
    run = Run()
    assert {run.tool("check_link", "Error: 404 Not Found", url=f"/p/{n}") for n in range(12)} == {"go"}


def test_reading_parts_of_what_is_in_view_is_no_news_but_what_was_shortened_is():
    lines = noise(1, 60).splitlines()
    for cap, last in ((5_000, "stop"), (100, "go")):
        run = Run(cap=cap)
        run.call("cat a.txt", "\n".join(lines))
        assert [run.call(f"sed -n {n},+20p a.txt", "\n".join(lines[n : n + 20])) for n in range(8)][-1] == last


@pytest.mark.parametrize(
    ("tool", "key", "value", "result"),
    [
        ("write_file", "path", "f{n}.py", "ok"),
        ("send_email", "to", "{n}@example.org", "sent"),
        ("get_stock", "sku", "A-{n}", "in stock"),
        ("bash", "command", "mkdir d{n}", ""),
        ("bash", "command", "ruff check f{n}.py", "0 errors"),
        ("bash", "command", "sed -i s/a/b{n}/ a.py && pytest", "1 failed\nexit code: 1"),
        ("think", "thought", "idea {n}", ""),
        ("context_update", "text", "fact {n}", "recorded"),
    ],
)
def test_different_work_with_the_same_short_answer_goes_on(tool, key, value, result):
    run = Run()
    assert {run.tool(tool, result, **{key: value.format(n=n)}) for n in range(20)} == {"go"}


def test_checks_may_be_run_again_after_each_change():
    run = Run()
    for change in range(3):
        run.tool("write_file", "ok", path="a.py", content=f"x = {change}")
        assert {run.call(f"pytest tests/t{n}.py", f"{n + 1} passed") for n in range(10)} == {"go"}


def test_an_edit_that_is_made_and_undone_again_and_again_is_a_loop():
    run = Run()
    verdicts = [run.tool("write_file", "ok", path="a.py", content=f"x = {n % 2}") for n in range(10)]
    # The first undoing is excused, which puts off the warning by a step, but not the stop.
    assert verdicts == ["go"] * 5 + ["warn"] * 4 + ["stop"]


@pytest.mark.parametrize("settings", [{"cap": 100}, {"budget": 2_000}])
def test_the_first_rereading_of_what_was_shortened_or_folded_is_no_loop(settings):
    run = Run(**settings)
    laps = [[run.call(f"cat f{n}.txt", noise(n, 25)) for n in range(10)] for _ in range(3)]
    assert set(laps[0] + laps[1]) == {"go"}
    assert "stop" in laps[2][:8]


def test_one_new_result_among_parallel_calls_is_progress(wire):
    run = Run(wire)
    assert {run.call("probe", "the same", f"reading {n}") for n in range(12)} == {"go"}
    assert [run.call("probe", *["a", "b"][:: (-1) ** n]) for n in range(9)] == STUCK


def test_a_reworded_remark_or_a_thought_between_repeats_hides_no_loop():
    reworded, thinking = Run(), Run()
    assert [reworded.tool("bash", "41", command="./total", description=f"try {n}") for n in range(9)] == STUCK
    for n in range(5):
        thinking.tool("context_update", "recorded", text=f"guess {n}")
        verdict = thinking.call("./total", "41")
    assert verdict == "stop"


def test_calls_of_and_through_our_own_tools_count():
    recalling, calling = Run(), Run()
    assert {recalling.tool("context_recall", f"page {n}", ref="e1", offset=n) for n in range(12)} == {"go"}
    assert [recalling.tool("context_recall", "the text", ref="e1") for _ in range(9)] == STUCK
    assert [calling.tool("context_call", "41", name="total", arguments={"of": 1}) for _ in range(9)] == STUCK
    assert "total(of=1)" in calling.packets[-1].warnings[0]


def test_a_changing_screenshot_is_news_and_the_same_one_is_not():
    run = Run("anthropic")

    def shot(seed):
        return run.tool(
            "scroll", [{"type": "text", "text": "ok"}, run.script.picture(encoded_picture(8, 8, seed=seed))]
        )

    assert {shot(seed) for seed in range(12)} == {"go"}
    assert [shot(99) for _ in range(9)] == STUCK


@pytest.mark.parametrize("layout", ["```bash\n{}\n```", "<execute>{}</execute>", "Action: {}"])
def test_commands_written_in_text_count_whatever_the_thought_before_them(layout):
    run = Run(user_results=True)
    assert {run.talk(f"Next.\n{layout.format(f'touch f{n}')}", "exit code: 0") for n in range(12)} == {"go"}
    assert [run.talk(f"Idea {n}.\n{layout.format('./total')}", "ok") for n in range(9)] == STUCK


@pytest.mark.parametrize("user_results", [False, True])
def test_a_model_that_repeats_itself_after_continue_is_stopped_and_one_that_writes_on_is_not(wire, user_results):
    run = Run(wire, user_results=user_results)
    assert {run.talk(f"Chapter {n}.", "continue") for n in range(12)} == {"go"}
    assert "stop" in [run.talk("I will fix it now.", "Continue.") for _ in range(9)]
    assert "the same reply came again, with no call" in run.text


@pytest.mark.parametrize(
    ("said", "verdict"),
    [("Look at the tax table.", "go"), ("no", "go"), ("continue", "stop"), ("OK, please keep going!", "stop")],
)
def test_a_new_message_clears_the_slate_and_a_nudge_does_not(wire, said, verdict):
    run = Run(wire)
    for _ in range(9):
        run.call("./total", "41")
    run.script.user(said)
    assert [run.send(), run.call("./total", "41")] == [verdict, verdict]


def test_a_message_that_a_harness_sends_again_and_again_clears_the_slate_once():
    run = Run()
    for _ in range(10):
        run.script.round("41").user("You have not finished. Use a tool to make progress.")
        run.send()
    assert [packet.verdict for packet in run.packets[2:]] == STUCK


def test_a_loop_is_enforced_only_on_request_and_is_found_after_a_restart():
    run = Run()
    for _ in range(9):
        run.call("./total", "41")
    assert not run.packets[-1].enforce
    packet = Context(limits={"stop": True}).prepare(run.script.request())
    assert (packet.verdict, packet.enforce) == ("stop", True)


def test_no_public_transcript_is_warned_of(public_data):
    for name in ("swe-agent.traj", "mini-swe-agent-fenced.traj.json", "openai-chat-support.json"):
        transcript = transcripts.read(public_data / "transcripts" / name)
        context = Context(wire=transcript.wire.name, user_results=transcript.user_results)
        packets = [context.prepare(exchange.request) for exchange in transcript.exchanges]
        assert not any(packet.handoff or "no progress" in str(packet.warnings) for packet in packets)
