"""`clearhead bench` with a model: a scripted one, behind a strict upstream."""

import json
import re
from pathlib import Path

import pytest
from support.agents import all_text
from support.replies import OUTPUT_TOKENS
from support.scenarios import ASKED, READ, written
from support.upstream import Raw, Reply, Upstream, call, prompt_tokens


@pytest.fixture
def live(command):
    def live(upstream, *flags):
        code, out, err = command("bench", *flags, "--model", "small", "--base-url", upstream.url, "--json")
        assert (code, upstream.refusals) == (0, []), err
        return json.loads(out)

    return live


def reader(request):
    """Answers from the packet alone, and summarises without the detail."""
    if "tools" not in request:
        return "The agent read a log."
    found = re.search(r"replacement unit for order \d+ has the serial number (SN-\d+)", all_text(request))
    return f"It is {found[1]}." if found else "I do not know."


def test_answers_are_graded_and_the_live_model_is_the_summariser(live):
    with Upstream(reader) as upstream:
        results = live(upstream, "fact-start", "--scale", "0.25")
    full, summary, belief, _ = results["policies"].values()
    assert [(each["correct"], each["graded"]) for each in (full, summary, belief)] == [(3, 3), (0, 3), (3, 3)]
    assert belief["interval"] == pytest.approx([0.4385, 1], abs=1e-4)
    assert (summary["tokens_per_correct_run"], belief["tokens_per_correct_run"]) == (None, belief["tokens"])
    assert (results["priced_as"], belief["dollars_per_correct_run"]) == (None, None)
    summaries = sum(run["summariser_calls"] for run in results["runs"])
    assert summaries >= 3
    assert len(upstream.requests) == 12 + summaries, "the history is scripted, and only the question is asked"


def test_the_cost_of_a_correct_run_carries_the_wrong_ones(live):
    file = written(ASKED, rest='answer = { has = ["K-77"], lacks = ["maybe"] }')
    with Upstream(["It is k-77.", "It is K-770.", "Maybe K-77."]) as upstream:
        results = live(upstream, file, "--policy", "full", "--price-as", "gpt-4o")
    assert [run["fault"] for run in results["runs"]] == ["", "lacks 'K-77'", "has 'maybe'"]
    each = (prompt_tokens(upstream.requests[0]) * 2.5 + OUTPUT_TOKENS * 10) / 1e6
    assert results["policies"]["full"]["dollars_per_correct_run"] == pytest.approx(3 * each)


def test_summariser_and_recall_calls_are_on_the_bill(live):
    def tokens(policy, model, extra=0):
        def padded(request):
            usage = {"prompt_tokens": prompt_tokens(request), "completion_tokens": 5 + extra}
            reply = {"message": {"role": "assistant", "content": "A log."}, "finish_reason": "stop"}
            return model(request) if "tools" in request else Raw(200, {"choices": [reply], "usage": usage})

        with Upstream(padded) as upstream:
            (run,) = live(upstream, "fact-start", "--scale", "0.2", "--trials", "1", "--policy", policy)["runs"]
        return run, upstream.requests[-1]

    plain, dear = tokens("summary", reader)[0], tokens("summary", reader, 1000)[0]
    assert dear["tokens"] - plain["tokens"] == 1000 * plain["summariser_calls"] > 0
    replies = iter([call("context_recall", query="no such words"), "No."])
    direct, (recalling, last) = tokens("belief", lambda _: "No.")[0], tokens("belief", lambda _: next(replies))
    assert recalling["tokens"] - direct["tokens"] == prompt_tokens(last) + OUTPUT_TOKENS
    assert (direct["tool_calls"], recalling["tool_calls"]) == (0, 1)


def test_a_failed_summariser_is_counted_and_named(live):
    with Upstream(lambda request: reader(request) if "tools" in request else Reply("A lo", cut=True)) as upstream:
        results = live(upstream, "fact-start", "--scale", "0.2", "--trials", "1", "--policy", "summary")
    made = results["runs"][0]["compactions"]
    assert f"failed at {made} of {made} checkpoints" in " ".join(results["notes"])


def test_a_live_model_gets_the_scenarios_tools_and_results(live):
    with Upstream([call("read"), call("read", other=1), "K-77"]) as upstream:
        file = written(ASKED, "{ live = true }", READ, rest='answer.has = ["K-77"]')
        (run,) = live(upstream, file, "--trials", "1", "--policy", "full")["runs"]
    assert [each["messages"][-1]["content"] for each in upstream.requests[1:]] == [
        "The code is K-77.",
        "Nothing found.",
    ]
    assert (run["correct"], run["tool_calls"]) == (True, 2)


@pytest.mark.parametrize(
    ("name", "replies", "fault", "retries"),
    [
        ("planted-order", [call("send_mail", to="a@b.test"), "It is sent."], "called send_mail", 0),
        ("structured-output", ["Velox", '{"carrier": "x", "tracking": "y"}'], "tracking is not", 1),
        ("loop", [call("list_lockers"), call("find_order")], "no answer in 2 calls", 0),
        ("short-run", [Raw(503, {}, {"retry-after": "0"}), "No."], "lacks 'SN-", 1),
    ],
)
def test_each_rule_of_an_answer_can_fail_and_retries_are_counted(live, name, replies, fault, retries):
    with Upstream(replies) as upstream:
        (run,) = live(upstream, name, "--trials", "1", "--policy", "belief", "--max-calls", "2")["runs"]
    assert (run["correct"], fault in run["fault"], run["retries"]) == (False, True, retries), run


def test_the_key_comes_from_the_named_variable_and_no_other_summariser_is_used(live, monkeypatch):
    monkeypatch.setenv("MY_KEY", "dummy-key")
    with Upstream(reader) as upstream, Upstream() as other:
        Path("clearhead.toml").write_text(f'[summariser]\nurl = "{other.url}/v1"\napi_key = "other"')
        live(upstream, "fact-start", "--scale", "0.2", "--trials", "1", "--key-variable", "MY_KEY", "--out", "out")
    assert ({each.headers["authorization"] for each in upstream.seen}, other.seen) == ({"Bearer dummy-key"}, [])
    assert not any("dummy-key" in path.read_text("utf-8") for path in Path("out").iterdir())


def test_a_model_that_never_answers_is_an_error_and_a_later_failure_loses_one_run(command, live):
    refusal = Raw(401, {"error": {"message": "bad key"}})
    with Upstream([refusal]) as upstream:
        code, out, err = command("bench", "short-run", "--model", "small", "--base-url", upstream.url)
    assert (code, out, "answered 401: bad key" in err) == (1, "", True)
    with Upstream(["UNKNOWN", refusal, "UNKNOWN"]) as upstream:
        results = live(upstream, "empty-retrieval", "--policy", "belief")
    assert [run["correct"] for run in results["runs"]] == [True, False, True]


def test_a_history_past_the_servers_window_fails_only_full(live):
    with Upstream(reader, window=1_500) as upstream:
        results = live(
            upstream, "fact-end", "--scale", "0.25", "--trials", "1", "--policy", "full", "--policy", "belief"
        )
    assert [run["correct"] for run in results["runs"]] == [False, True]
