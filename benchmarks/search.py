"""Time lexical search over a folder of 100,000 passages, beside a plain FTS5 table of the same text.

The text is generated: words follow Zipf's law, so that queries hold common terms as well as rare ones. A query is six
words of one passage, and is a hit if that passage is among the first four. Run `uv run benchmarks/search.py`.
"""

import argparse
import itertools
import random
import sqlite3
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import clearhead
from clearhead.journal.journal import open_store

VOCABULARY, WORDS, PER_FILE, QUERY_WORDS, SHOWN, CANDIDATES = 50_000, 60, 100, 6, 4, 20


def corpus(size: int, rng: random.Random) -> list[str]:
    syllables = [start + vowel + end for start in "bdfgklmnprtvz" for vowel in "aeiou" for end in "kmprt"]
    words = ["".join(rng.choices(syllables, k=3)) for _ in range(VOCABULARY)]
    weights = list(itertools.accumulate(1 / rank for rank in range(1, VOCABULARY + 1)))
    return [" ".join(rng.choices(words, cum_weights=weights, k=WORDS)) for _ in range(size)]


def report(name: str, search: Callable[[str], str], queries: list[tuple[str, str]]) -> None:
    times, work, hits = [], [], 0
    for query, passage in queries:
        start, used = time.perf_counter(), time.process_time()
        hits += passage in search(query)
        times.append(1000 * (time.perf_counter() - start))
        work.append(1000 * (time.process_time() - used))
    median, slow = statistics.median(times), statistics.quantiles(times, n=20)[-1]
    cpu = statistics.median(work)
    print(
        f"{name:<16} median {median:6.1f} ms ({cpu:5.1f} of CPU)   p95 {slow:6.1f} ms   hits {hits / len(queries):.1%}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--passages", type=int, default=100_000)
    parser.add_argument("--queries", type=int, default=100)
    options, rng = parser.parse_args(), random.Random(0)
    passages = corpus(options.passages, rng)
    queries = [
        (" ".join(rng.sample(each.split(), QUERY_WORDS)), each) for each in rng.sample(passages, options.queries)
    ]
    with tempfile.TemporaryDirectory() as temporary:
        (folder := Path(temporary, "docs")).mkdir()
        for start in range(0, len(passages), PER_FILE):
            sections = (f"# Part\n\n{each}\n\n" for each in passages[start : start + PER_FILE])
            (folder / f"{start}.md").write_text("".join(sections))
        settings = {"store": Path(temporary, "store.db"), "retrieval": {"folders": [str(folder)], "passages": SHOWN}}
        for name in ("first indexing", "opening again"):
            began = time.process_time()
            clearhead.Context(**settings).close()
            print(f"{name:<16} {time.process_time() - began:.2f} s of CPU")

        with closing(open_store(str(settings["store"]))) as store:
            [collection] = store.search_index.collections()
            report(
                "the index",
                lambda query: str(store.search_index.search(collection, query, CANDIDATES)[:SHOWN]),
                queries,
            )

        with clearhead.Context(**settings) as context:

            def prepared(query: str) -> str:
                request = {"model": "gpt-4o", "messages": [{"role": "user", "content": f"{query}?"}]}
                return str(context.prepare(request).request)

            prepared("Hello")
            report("a whole step", prepared, queries)

        with closing(sqlite3.connect(Path(temporary, "plain.db"))) as db:
            db.execute("CREATE VIRTUAL TABLE plain USING fts5 (text)")
            with db:
                db.executemany("INSERT INTO plain VALUES (?)", zip(passages))
            select = f"SELECT text FROM plain(?) ORDER BY rank LIMIT {SHOWN}"
            report(
                "plain FTS5", lambda query: str(db.execute(select, [" OR ".join(query.split())]).fetchall()), queries
            )


if __name__ == "__main__":
    main()
