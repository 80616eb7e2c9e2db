"""The validators that the other tests rely on can fail."""

import pytest
from support.script import Script, history_of
from support.validators import Refused, require_alternation, signature, validate


def signed(wire):
    script = Script(wire)
    return script.round("a", "b", signature=signature(script.request()) if wire == "anthropic" else "sealed").request()


@pytest.mark.parametrize(
    ("wire", "damage", "reason"),
    [
        ("chat", lambda history: history.pop(), "call without its result"),
        ("chat", lambda history: history.pop(2), "result without its call"),
        ("chat", lambda history: history.pop(1), "no user message"),
        ("chat", lambda history: history[2]["tool_calls"][0]["function"].update(arguments="{}"), "split or changed"),
        ("chat", lambda history: history[3].update(content="\ud83d"), "lone surrogate"),
        ("responses", lambda history: history.pop(), "call without its output"),
        ("responses", lambda history: history.pop(2), "output without its call"),
        ("responses", lambda history: history.pop(1), "split or changed"),
        ("responses", lambda history: history.append(history[1]), "without its follower"),
        ("anthropic", lambda history: history[2]["content"].pop(), "call without its result"),
        ("anthropic", lambda history: history[0].update(content="Other."), "bound to a different conversation"),
        ("anthropic", lambda history: history[2]["content"].insert(0, {"type": "text", "text": "x"}), "after other"),
        ("anthropic", lambda history: history.append({"role": "assistant", "content": "x"}), "prefill"),
    ],
)
def test_a_damaged_request_is_refused(wire, damage, reason):
    request = signed(wire)
    validate(wire, request, signed(wire))
    damage(history_of(request))
    with pytest.raises(Refused, match=reason):
        validate(wire, request, signed(wire))


def test_two_user_messages_in_a_row_do_not_alternate():
    with pytest.raises(Refused, match="alternate"):
        require_alternation(Script("chat").user("And?").request())
