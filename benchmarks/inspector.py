"""The inspector on long runs, beside the plain way of saving every packet whole.

uv run python benchmarks/inspector.py [STEPS...]. It needs `chromium` on the PATH.
"""

import gzip
import json
import shutil
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

from clearhead import Context
from clearhead.inspector.document import export
from clearhead.journal.journal import open_store

EXAMPLE = Path(__file__).parents[1] / "examples" / "fix-tests.json"
BUDGET = 32_000
RESULT_LINES = 30
STEPPING = """async () => {
    const started = performance.now();
    for (let n = 0; n < 50; n++) {
        document.getElementById("back").click();
        await new Promise(requestAnimationFrame);
    }
    return (performance.now() - started) / 50;
}"""


def record(context: Context, steps: int) -> int:
    """Each result is some lines of the example's, made unique. Returns the bytes of all packets, each gzipped."""
    example = json.loads(EXAMPLE.read_text("utf-8"))
    lines = [line for each in example["messages"] if each["role"] == "tool" for line in each["content"].splitlines()]
    messages, total = example["messages"][:2], 0
    for step in range(steps):
        packet = context.prepare(example | {"messages": messages})
        total += len(gzip.compress(json.dumps(packet.request).encode(), 6))
        function = {"name": "bash", "arguments": json.dumps({"command": f"cat part_{step}.txt"})}
        first = step * RESULT_LINES
        result = "\n".join(f"{n} {lines[n % len(lines)]}" for n in range(first, first + RESULT_LINES))
        messages.append({"role": "assistant", "tool_calls": [{"id": f"c{step}", "function": function}]})
        messages.append({"role": "tool", "tool_call_id": f"c{step}", "content": result})
    return total


def measure(browser: Browser, steps: int, file: Path) -> str:
    with closing(open_store(None)) as store:
        context = Context(id="long", store=store, budget=BUDGET)
        whole = record(context, steps)
        started = time.process_time()
        export(store, ["long"], file)
        written = time.process_time()
        context.why("no such words")
        asked = time.process_time()
    page, opening = browser.new_page(), time.perf_counter()
    page.goto(file.as_uri())
    page.wait_for_selector("#panel details")
    opened, stepping = time.perf_counter() - opening, page.evaluate(STEPPING)
    page.close()
    sizes = f"{file.stat().st_size / 1e6:.2f} MB | {whole / 1e6:.1f} MB"
    times = f"{written - started:.1f} s | {asked - written:.1f} s | {opened:.1f} s | {stepping:.0f} ms"
    return f"| {steps:,} | {sizes} | {times} |"


def main() -> None:
    print("| Steps | File | Every packet, gzipped | Write (CPU) | `why` (CPU) | Open | Next step |")
    with sync_playwright() as playwright, tempfile.TemporaryDirectory() as folder:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for steps in map(int, sys.argv[1:] or [500, 1000, 2000]):
            print(measure(browser, steps, Path(folder, "page.html")), flush=True)


if __name__ == "__main__":
    main()
