"""Answer a refund question from dated policy documents. It needs no key: a few lines of Python stand in for the model.

Run it with `uv run examples/refund.py`.
"""

import re
from datetime import datetime
from pathlib import Path

import clearhead

QUESTION = "My kettle was delivered 20 days ago. Can I still ask for a refund?"
RETRIEVAL = {"folders": [str(Path(__file__).parent / "policies")], "filters": {"region": "EU"}, "max_age_days": 540}


def model(prompt: str) -> str:
    """It knows only what the packet says. With a real model, send `packet.request` instead."""
    windows = dict(re.findall(r"^(p\w+) from policies.*\n\|.*\n\|.*within (\d+) days", prompt, re.M))
    if not windows:
        return "I have no current refund policy to go by, so I will ask a colleague before I promise anything."
    ref = newer[1] if (newer := re.search(r"(p\w+) is newer", prompt)) else next(iter(windows))
    age = int(re.findall(r"(\d+) days ago", prompt)[0])
    return (
        f"{'Yes' if age <= int(windows[ref]) else 'No'}: the policy allows {windows[ref]} days from delivery ({ref})."
    )


def ask(title: str, today: str) -> None:
    now = datetime.fromisoformat(f"{today}T12:00Z").timestamp()
    with clearhead.Context(retrieval=RETRIEVAL, clock=lambda: now) as context:
        packet = context.prepare({"model": "gpt-4o", "messages": [{"role": "user", "content": QUESTION}]})
    prompt = packet.request["messages"][-1]["content"]
    print(f"== {title} ({today})\n\n{prompt}\n\nAnswer: {model(prompt)}\n")


ask("A superseded version is still in the folder", "2025-06-02")
ask("Nothing is fresh", "2027-06-02")
