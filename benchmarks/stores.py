"""Time a step and a search on each store: python benchmarks/stores.py postgresql://... (an empty database)."""

import argparse
import contextlib
import itertools
import random
import statistics
import tempfile
import time

from clearhead import Context
from clearhead.journal.journal import open_store
from clearhead.journal.store import Entry

STEPS, DOCUMENTS, ENTRIES, WORDS = 200, 1_000, 20, 80
VOCABULARY = ["".join(letters) + "k" for letters in itertools.product("bcdfghjlmnpqrtvwxz", "aeiou", repeat=2)]
ZIPF = list(itertools.accumulate(1 / rank for rank in range(1, len(VOCABULARY) + 1)))


def words(rng, count):
    return " ".join(rng.choices(VOCABULARY, cum_weights=ZIPF, k=count))


def milliseconds(function, *arguments):
    started = time.perf_counter()
    function(*arguments)
    return 1000 * (time.perf_counter() - started)


def measure(store):
    rng, messages, steps = random.Random(0), [], []
    context = Context(id="c", store=store, budget=200_000, window=400_000)
    for _ in range(STEPS):
        messages = [*messages, {"role": "user", "content": words(rng, 120)}]
        steps.append(milliseconds(context.prepare, {"model": "gpt-5", "messages": messages}))
        messages = [*messages, {"role": "assistant", "content": words(rng, 20)}]
    puts = []
    for name in map(str, range(DOCUMENTS)):
        entries = [Entry(name, words(rng, WORDS), {}) for _ in range(ENTRIES)]
        puts.append(milliseconds(store.search_index.put, "docs", name, "1", entries))
    searches = [milliseconds(store.search_index.search, "docs", words(rng, 6), 10) for _ in range(100)]
    return map(statistics.median, (steps, puts, searches))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", help="of an empty PostgreSQL database")
    url = parser.parse_args().url
    print(f"Median milliseconds: a step of {STEPS}; indexing {ENTRIES} passages; a search of {DOCUMENTS * ENTRIES:,}")
    with tempfile.TemporaryDirectory() as folder:
        for kind, location in (("memory", None), ("SQLite", f"{folder}/journal.db"), ("PostgreSQL", url)):
            with contextlib.closing(open_store(location)) as store:
                print(f"{kind:12}", *(f"{each:8.1f}" for each in measure(store)), flush=True)
