"""What `clearhead serve` adds to a request, beside the same requests sent directly: `python benchmarks/proxy.py`.

The client, the proxy and an upstream that does no work are three processes on loopback. The store is a SQLite file.
Memory and CPU time are read from /proc, so this needs Linux. Name any of `PARTS` to run only those.
"""

import asyncio
import contextlib
import itertools
import json
import multiprocessing
import random
import socket
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import aiohttp
from aiohttp import web

from clearhead.text import tokens

PATH = "/v1/chat/completions"
HISTORY_TOKENS = 100_000
STEPS = 100
STREAMS = 200
WAVES = 8
EVENTS, EVENT_SECONDS = 40, 0.05
HUGE_BYTES = 20_000_000
COMPACTIONS = 20
KEPT_TURNS, SLID_TURNS = 20, 82
WORDS = ["order", "cache", "parse", "value", "queue", "failed", "load_config", "src/app/main.py", "total", "line"]
TOOLS = [{"type": "function", "function": {"name": "bash", "parameters": {"type": "object"}}}]


class Served(NamedTuple):
    url: str
    pid: int
    store: Path


def run_upstream(listener):
    numbers = itertools.count()

    async def reply(request):
        await request.read()
        if "stream" not in request.query:
            number = next(numbers)
            message = turn(f"u{number}")
            if "recall" in request.query:
                function = {"name": "context_recall", "arguments": '{"ref": "e1"}'}
                message["tool_calls"].append({"id": f"r{number}", "type": "function", "function": function})
            usage = {"prompt_tokens": request.content_length // 5, "completion_tokens": 20}
            return web.json_response({"id": "a", "choices": [{"index": 0, "message": message}], "usage": usage})
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        for left in reversed(range(int(request.query["stream"]))):
            choice = {"index": 0, "delta": {"content": "word "}, "finish_reason": None if left else "stop"}
            await response.write(f"data: {json.dumps({'id': 'a', 'choices': [choice]})}\n\n".encode())
            await asyncio.sleep(EVENT_SECONDS)
        await response.write(b"data: [DONE]\n\n")
        return response

    app = web.Application(client_max_size=2**28)
    app.router.add_post(PATH, reply)
    web.run_app(app, sock=listener, print=None, backlog=1024)


@contextlib.contextmanager
def proxy(upstream, *flags):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "clearhead", "serve", "--upstream", upstream, "--port", "0", *flags]
        command += ["--store", f"{folder}/journal.db"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
            try:
                yield Served(server.stdout.readline().split()[2], server.pid, Path(folder, "journal.db"))
            finally:
                server.terminate()


def turn(id):
    call = {"id": id, "type": "function", "function": {"name": "bash", "arguments": '{"command": "make ' + id + '"}'}}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def with_result(message, lines=40):
    id = message["tool_calls"][0]["id"]
    rng = random.Random(id)
    text = "\n".join(f"{' '.join(rng.choices(WORDS, k=5))} item_{rng.randrange(10**6)}" for _ in range(lines))
    return [message, {"role": "tool", "tool_call_id": id, "content": text}]


def history(task, size):
    messages, counted = [{"role": "user", "content": task}], 0
    while counted < size:
        messages += with_result(turn(f"h{len(messages)}"))
        counted += tokens.count(messages[-1]["content"])
    return messages


def body(messages, **fields):
    return json.dumps({"model": "gpt-5", "messages": messages, "tools": TOOLS, **fields}).encode()


async def timed(session, url, data, query=""):
    started = time.perf_counter()
    async with session.post(url + PATH + query, data=data) as response:
        reply = await response.read()
    seconds = time.perf_counter() - started
    response.raise_for_status()
    return seconds * 1000, json.loads(reply)


async def stream(session, url, data, events=EVENTS):
    """The time at which each piece came."""
    async with session.post(f"{url}{PATH}?stream={events}", data=data) as response:
        response.raise_for_status()
        pieces = [(time.perf_counter(), piece) async for piece in response.content.iter_any()]
    whole = b"".join(piece for _, piece in pieces)
    if whole.count(b"word ") != events or not whole.endswith(b"[DONE]\n\n"):
        raise ValueError("a stream was not whole")
    return [at for at, _ in pieces]


def megabytes(pid, field):
    line = next(line for line in Path(f"/proc/{pid}/status").read_text().splitlines() if line.startswith(field))
    return int(line.split()[1]) // 1024


def cpu_milliseconds(pid):
    return sum(int(file.read_text().split()[0]) for file in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e6


async def appended_steps(session, upstream, label, *flags, query=""):
    messages, direct, added, cpu = history("Fix the totals.", HISTORY_TOKENS), [], [], []
    with proxy(upstream, *flags) as (url, pid, _):
        for _ in range(STEPS + 1):
            data = body(messages)
            without, _ = await timed(session, upstream, data, query)
            through, reply = await timed(session, url, data, query)
            cpu.append(cpu_milliseconds(pid))
            direct.append(without)
            added.append(through - without)
            messages += with_result(reply["choices"][0]["message"], lines=10)
    first, *rest = added
    spent = [later - earlier for earlier, later in itertools.pairwise(cpu)]
    print(
        f"appended step, {label}: direct {statistics.median(direct):.1f} ms; added: median "
        f"{statistics.median(rest):.1f} ms, 95th percentile {statistics.quantiles(rest, n=20)[-1]:.1f} ms, "
        f"first request {first:.0f} ms; the proxy's CPU time {statistics.median(spent):.1f} ms"
    )


async def concurrent_streams(session, upstream):
    shared = history("", 10_000)[1:]
    with proxy(upstream) as (through, pid, _):
        resident = [megabytes(pid, "VmRSS")]
        for label, url in (("direct", upstream), ("proxy", through)):
            errors, durations = 0, []
            for wave in range(WAVES):
                tasks = [{"role": "user", "content": f"Task {wave}.{number}"} for number in range(STREAMS)]
                bodies, started = [body([task, *shared], stream=True) for task in tasks], time.perf_counter()
                ends = await asyncio.gather(*(stream(session, url, data) for data in bodies), return_exceptions=True)
                errors += sum(isinstance(end, Exception) for end in ends)
                durations.append(time.perf_counter() - started)
                resident += [megabytes(pid, "VmRSS")] if url == through else []
            print(f"{WAVES} waves of {STREAMS} streams, {label}: {errors} errors, {statistics.median(durations):.1f} s")
        print(f"the proxy's memory at the start and after each wave: {resident} MB; peak {megabytes(pid, 'VmHWM')} MB")


async def beside_a_huge_result(session, upstream):
    small = body(history("Talk.", 0), stream=True)
    huge = body([{"role": "user", "content": "Read."}, *with_result(turn("huge"), HUGE_BYTES // 50)])
    with proxy(upstream) as (through, *_):
        for label, url in (("direct", upstream), ("proxy", through)):
            talking = asyncio.create_task(stream(session, url, small, events=400))
            await asyncio.sleep(1)
            took, _ = await timed(session, url, huge)
            gap = max(later - earlier for earlier, later in itertools.pairwise(await talking)) - EVENT_SECONDS
            print(f"a result of {len(huge) / 1e6:.0f} MB, {label}: {took:.0f} ms; a stream's worst delay {gap:.3f} s")


async def beside_compactions(session, upstream):
    """Each large conversation is new to the proxy and twice its budget. Then all outgrow it again, at the same step."""
    histories = [history(f"Task {number}.", HISTORY_TOKENS) for number in range(COMPACTIONS)]
    tiny, more = itertools.count(), history("", HISTORY_TOKENS // 2)[1:]
    with proxy(upstream) as (through, *_):
        for label, url, added in (
            ("direct", upstream, []),
            ("proxy, new", through, []),
            ("proxy, grown", through, more),
        ):
            bodies, started, waits = [body(each + added) for each in histories], time.perf_counter(), []
            large = asyncio.gather(*(timed(session, url, data) for data in bodies))
            while not large.done():
                waits.append((await timed(session, url, body(history(f"Hi {next(tiny)}.", 0))))[0])
                await asyncio.sleep(0.05)
            await large
            print(
                f"{len(waits)} tiny requests beside {COMPACTIONS} compactions, {label}: median "
                f"{statistics.median(waits):.0f} ms, worst {max(waits):.0f} ms; all done in "
                f"{time.perf_counter() - started:.1f} s"
            )


async def sliding_window(session, upstream):
    """No id, and about 70,000 tokens in the turns that are sent."""
    for label, kept in (("all its turns", SLID_TURNS), (f"its last {KEPT_TURNS} turns", KEPT_TURNS)):
        turns, compactions = [], 0
        with proxy(upstream) as (url, pid, store):
            before = cpu_milliseconds(pid)
            for number in range(SLID_TURNS):
                turns.append([{"role": "user", "content": f"Now part {number}."}])
                data = body([message for each in turns[-kept:] for message in each])
                async with session.post(url + PATH, data=data, raise_for_status=True) as response:
                    compactions += "x-clearhead-compaction" in response.headers
                    turns[-1] += with_result((await response.json())["choices"][0]["message"], lines=250)
                turns[-1].append({"role": "assistant", "content": f"Part {number} is done."})
            spent = cpu_milliseconds(pid) - before
            with contextlib.closing(sqlite3.connect(store)) as db:
                [(names,)] = db.execute("SELECT count(DISTINCT conversation) FROM steps")
                [(size,)] = db.execute("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")
        print(
            f"a client that sends {label}: {names} conversations, {compactions} compactions, a journal of "
            f"{size / 1e6:.1f} MB from {len(json.dumps(turns)) / 1e6:.1f} MB, {spent / 1000:.1f} s of CPU time"
        )


async def steps(session, upstream):
    await appended_steps(session, upstream, "default budget")
    await appended_steps(session, upstream, "all of it sent", "--budget", "200000")
    await appended_steps(session, upstream, "a hidden call in each", query="?recall")


PARTS = {
    "steps": steps,
    "streams": concurrent_streams,
    "huge": beside_a_huge_result,
    "compactions": beside_compactions,
    "sliding": sliding_window,
}


async def measure(upstream):
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        for name in sys.argv[1:] or PARTS:
            await PARTS[name](session, upstream)


if __name__ == "__main__":
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        process = multiprocessing.Process(target=run_upstream, args=[listener], daemon=True)
        process.start()
        asyncio.run(measure(f"http://127.0.0.1:{listener.getsockname()[1]}"))
