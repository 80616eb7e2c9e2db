"""The usage that each agent's log gives for its own calls."""

import pytest

from clearhead.audit.bill import logged_cost
from clearhead.prices import LoggedCall, Usage
from clearhead.transcripts.transcript import Record
from clearhead.transcripts.usage import logged_calls

CLAUDE = {"input_tokens": 10, "cache_creation_input_tokens": 20, "cache_read_input_tokens": 70}
CODEX = {"input_tokens": 100, "cached_input_tokens": 70, "output_tokens": 5}
COUNTED = {"type": "event_msg", "payload": {"type": "token_count", "info": {"last_token_usage": CODEX}}}
COUNTED["payload"]["info"]["total_token_usage"] = CODEX
GEMINI = {"id": "a", "tokens": {"input": 100, "cached": 70, "output": 2, "thoughts": 3}}
OPENCODE = {"input": 10, "output": 2, "reasoning": 3, "cache": {"read": 70, "write": 20}}
CHAT = {"prompt_tokens": 100, "completion_tokens": 5, "prompt_tokens_details": {"cached_tokens": 70}}
LOGS = {
    "Claude Code": [{"message": {"id": "a", "usage": CLAUDE | {"output_tokens": tokens}}} for tokens in (1, 5)],
    "pi": [{"message": {"usage": {"input": 10, "cacheWrite": 20, "cacheRead": 70, "output": 5}}}],
    "Codex": [
        {"type": "session_meta", "payload": {"subagent_history_start_ordinal": 2}},
        {"type": "event_msg", "ordinal": 1, "payload": {"type": "token_count", "info": {"last_token_usage": CODEX}}},
        COUNTED | {"ordinal": 2},
        COUNTED | {"ordinal": 3},
    ],
    "Gemini CLI": [GEMINI, GEMINI],
    "opencode": [{"info": {"id": "a", "time": {"created": 0}, "tokens": OPENCODE}, "parts": []}],
    "mini-swe-agent": [{"messages": [{"role": "user"}, {"extra": {"response": {"usage": CHAT}}}]}],
    "ATIF": [{"steps": [{}, {"metrics": {"prompt_tokens": 100, "cached_tokens": 70, "completion_tokens": 5}}]}],
}


@pytest.mark.parametrize("agent", LOGS)
def test_a_call_counts_once_and_odd_records_are_passed_over(agent):
    odd = [None, [], {"message": {"usage": {"input_tokens": "many", "input": -1}}}, {"messages": 3, "payload": 3}]
    calls = logged_calls(agent, [Record("", row) for row in [*odd, *LOGS[agent]]], "its-model")
    assert [(call.model, call.usage) for call in calls] == [("its-model", Usage(70, 30, 5))]


def test_plain_input_and_both_kinds_of_write_have_their_own_prices():
    call = LoggedCall(None, "claude-sonnet-4-5", Usage(1_000, 700, 10), written=600, written_for_an_hour=400)
    assert logged_cost(call) == pytest.approx((1_000 * 0.3 + 100 * 3 + 200 * 3.75 + 400 * 6 + 10 * 15) / 1e6)
