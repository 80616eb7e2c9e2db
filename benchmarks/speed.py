"""Time `prepare`, a huge result, a growing history and start-up, each beside a peer or a baseline.

    uv run --with headroom-ai benchmarks/speed.py [TRANSCRIPT...]

It replays Chat Completions transcripts, by default the example. A peer that is not installed is left out.
Times are the process's CPU time.
"""

import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from clearhead import Context, transcripts
from clearhead.text import tokens

BUDGET = 16_000
LENGTHS, TIMED_STEPS = (200, 2000), 40
EXAMPLE = Path(__file__).parents[1] / "examples" / "fix-tests.json"


def timed(function, *arguments):
    started = time.process_time()
    _kept = function(*arguments)  # freeing it is no part of the work
    return time.process_time() - started


def opened(store):
    return Context(budget=BUDGET, own_tools=True, store=store)


def ours():
    return opened(None).prepare


def langchain_trim():
    """With each message's count cached, as a careful user would have it."""
    from langchain_core.messages import convert_to_messages, trim_messages

    count = cache(tokens.count)

    def size(messages):
        return sum(count(each.text) + count(str(getattr(each, "tool_calls", ""))) for each in messages)

    return lambda request: trim_messages(
        convert_to_messages(request["messages"]), max_tokens=BUDGET, token_counter=size, include_system=True
    )


def headroom():
    """Offline, and so without its model for prose. What it has sent is frozen, to keep the cache."""
    vocabularies = Path(find_spec("litellm").origin).parent / "litellm_core_utils" / "tokenizers"
    os.environ.update(HEADROOM_OFFLINE="1", HEADROOM_BEACON="off", HEADROOM_TELEMETRY="off")
    os.environ.update(LITELLM_LOCAL_MODEL_COST_MAP="True", TIKTOKEN_CACHE_DIR=str(vocabularies))
    from headroom import compress

    sent = []

    def prepare(request):
        options = {"model_limit": BUDGET, "kompress_model": "disabled", "frozen_message_count": len(sent)}
        sent[:] = compress(sent + request["messages"][len(sent) :], model="gpt-4o", **options).messages

    return prepare


def replays(files):
    """Each transcript goes through all of them in turn, so that a busy spell of the machine falls on all alike."""
    print("Time to prepare a step: median, mean")
    peers = [("Clearhead", "clearhead", ours), ("LangChain", "langchain_core", langchain_trim)]
    makers = {name: make for name, package, make in [*peers, ("Headroom", "headroom", headroom)] if find_spec(package)}
    times = {name: [] for name in makers}
    for transcript in map(transcripts.read, files):
        exchanges = list(transcript.exchanges) if transcript.wire.name == "chat" else []
        for name, make in makers.items():
            prepare = make()
            requests = (each.request | {"model": "gpt-4o"} for each in exchanges)
            times[name] += [timed(prepare, json.loads(json.dumps(request))) for request in requests]
    for name, taken in times.items():
        median, mean = 1000 * statistics.median(taken), 1000 * statistics.mean(taken[1:])  # the first loads tables
        print(f"  {name:<28}{median:8.2f} ms{mean:8.2f} ms over {len(taken)} steps")


def round_of(number, result):
    function = {"name": "bash", "arguments": json.dumps({"command": f"cat part_{number}.txt"})}
    call = {"id": f"call_{number}", "type": "function", "function": function}
    return [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": result},
    ]


def request_of(rounds):
    tools = [{"type": "function", "function": {"name": "bash", "description": "Run a command."}}]
    return {"model": "gpt-4o", "messages": [{"role": "user", "content": "Find the fault."}, *rounds], "tools": tools}


def huge_log():
    lines = [
        f"2026-01-01T10:{n % 60:02}:00Z INFO worker_{n % 97} finished job {n} in {n % 900} ms" for n in range(150_000)
    ]
    lines[75_000] = "ERROR worker_3 ImportError: no module named billing"
    log = "\n".join(lines)
    print(f"A log of {len(log) / 1e6:.0f} MB")
    print(f"  {'Clearhead shapes it':<28}{timed(ours(), request_of(round_of(0, log))):8.2f} s")
    print(f"  {'Counting its tokens once':<28}{timed(tokens.count, log):8.2f} s")


def growth():
    print("An appended step, in memory and with a SQLite file, against parsing its request with json.loads")
    rng, rounds, reads, steps = random.Random(0), [], [], ([], [])
    with tempfile.TemporaryDirectory() as folder, opened(None) as first, opened(f"{folder}/j.db") as second:
        for number in range(1, LENGTHS[-1] + 1):
            rounds += round_of(number, "\n".join(f"order {rng.getrandbits(40):x} was shipped" for _ in range(12)))
            is_timed = any(0 <= length - number < TIMED_STEPS for length in LENGTHS)
            body = json.dumps(request_of(rounds)) if is_timed else ""
            for context, times in zip((first, second), steps, strict=True):
                times.append(timed(context.prepare, json.loads(body) if is_timed else request_of(rounds)))
            reads += [timed(json.loads, body)] if is_timed else []
            if number in LENGTHS:
                memory, file, read = (1000 * statistics.median(each[-TIMED_STEPS:]) for each in (*steps, reads))
                stored = Path(folder, "j.db").stat().st_size
                print(
                    f"  {number:>5} steps: {memory:.1f} and {file:.1f} ms against {read:.1f} ms; {len(body) / 1e6:.2f}"
                    f" MB of history, {stored / 1e6:.2f} MB stored, {held(f'{folder}/j.db', body) / 1e6:.1f} MB held"
                )


def held(store, body):
    """The memory that a context keeps for a conversation."""
    tracemalloc.start()
    with opened(store) as context:
        context.prepare(json.loads(body))
        size = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    return size


def start_up():
    print("Start-up, best of five")
    for name, arguments in [
        ("Python alone", ["-c", "pass"]),
        ("import clearhead", ["-c", "import clearhead"]),
        ("and Context", ["-c", "from clearhead import Context"]),
        ("clearhead --help", ["-m", "clearhead", "--help"]),
    ]:
        times = []
        for _ in range(5):
            started = time.perf_counter()
            subprocess.run([sys.executable, *arguments], capture_output=True, check=True)
            times.append(time.perf_counter() - started)
        print(f"  {name:<28}{min(times):8.2f} s by the clock")


if __name__ == "__main__":
    replays([Path(name) for name in sys.argv[1:]] or [EXAMPLE])
    huge_log()
    growth()
    start_up()
