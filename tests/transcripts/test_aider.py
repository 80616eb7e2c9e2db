"""Aider's two histories, in miniature."""

from pathlib import Path

import pytest
from support.logs import opened, said

HISTORY = """\
TO LLM 2026-01-01T10:00:00
-------
SYSTEM type: text
SYSTEM text: Edit files.
-------
Be brief.
SYSTEM cache_control: {'type': 'ephemeral'}
-------
USER Fix it.
USER
USER -------
USER USER TO LLM 2026-01-01T10:00:00
LLM RESPONSE 2026-01-01T10:00:05

TO LLM 2026-01-01T10:01:00
-------
USER Why?
-------
ASSISTANT Which?
-------
USER This.
LLM RESPONSE 2026-01-01T10:01:05
ASSISTANT Because.
"""


@pytest.mark.parametrize("saved", [HISTORY.encode(), HISTORY.replace("\n", "\r\n").encode("utf-16")], ids=range(2))
def test_each_logged_request_is_a_step(saved):
    Path("log").write_bytes(saved)
    transcript, exchanges = opened("log")
    assert said(transcript, exchanges) == [
        ["Edit files.\n-------\nBe brief.", "Fix it.\n\n-------\nUSER TO LLM 2026-01-01T10:00:00"],
        ["Why?", "Which?", "This."],
    ]
    assert [each.reply for each in exchanges] == [[], [{"role": "assistant", "content": "Because."}]]
    assert (exchanges[1].time - exchanges[0].time, exchanges[1].place) == (60, "line 15")


def test_the_chat_history_is_refused_with_the_way_to_get_the_other(command):
    Path("chat.md").write_text("\n# aider chat started at 2026-01-01 10:00:00\n\n#### Fix it.\n\nDone.\n")
    ran = command("replay", "chat.md")
    assert ran.code == 1 and "--llm-history-file" in ran.err
