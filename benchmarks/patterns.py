"""Find regular expressions in the package whose time grows faster than their input.

    uv run benchmarks/patterns.py

Each pattern gets inputs made from its own parts: the way up to one of its repeats, then that repeat over and over, then
something that spoils the match. It is used as its module uses it, since `match` tries one place and `search` tries all.
"""

import ast
import importlib
import pkgutil
import re
import signal
import sys
import time
from pathlib import Path
from re import _compiler, _parser

import clearhead
from clearhead.shapers.html import KNOWN_FIELDS

SHORT, LONG = 2_000, 16_000
# Linear time grows eightfold between the two, and quadratic time 64-fold.
MOST_GROWTH = 24
NOISE, PATIENCE = 0.004, 10
ALPHABET = "a A0\n\t.-_/:=,'\"<>[](){}#*\\é注\r!"
WIDE = 100
"""A repeat that allows this many is tried too."""


def patterns():
    """Each pattern's place, the pattern and the method to try. None stands for one that is built at run time."""
    for found in pkgutil.walk_packages(clearhead.__path__, "clearhead."):
        if found.name.endswith("__main__"):
            continue
        module = importlib.import_module(found.name)
        nodes = list(ast.walk(ast.parse(Path(module.__file__).read_text())))
        for name, value in vars(module).items():
            uses = sum(isinstance(n, ast.Name) and n.id == name and isinstance(n.ctx, ast.Load) for n in nodes)
            methods = [n.attr for n in nodes if isinstance(n, ast.Attribute) and getattr(n.value, "id", "") == name]
            anchored = len(methods) == uses > 0 and set(methods) <= {"match", "fullmatch"}
            for pattern in inside(value):
                yield f"{found.name}.{name}", pattern, min(methods) if anchored else "findall"
        for function in (node for node in nodes if isinstance(node, ast.FunctionDef)):
            for call in filter(is_re_call, ast.walk(function)):
                method = call.func.attr if call.func.attr in ("match", "fullmatch") else "findall"
                try:
                    pattern = re.compile(eval(ast.unparse(call.args[0]), vars(module)))
                except NameError:
                    pattern = None
                yield f"{found.name}:{call.lineno}", pattern, method
    for name, field in KNOWN_FIELDS.items():
        for part, method in (
            ("asked", "findall"),
            ("keys", "fullmatch"),
            ("labels", "findall"),
            ("value", "fullmatch"),
        ):
            yield f"the {part} of the field {name}", re.compile(getattr(field, part)), method


def is_re_call(node):
    called = node.func if isinstance(node, ast.Call) else None
    return isinstance(called, ast.Attribute) and getattr(called.value, "id", "") == "re" and called.attr != "escape"


def inside(value):
    if isinstance(value, re.Pattern):
        yield value
    elif isinstance(value, tuple | list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from inside(item)


def examples(tree, before, pumps):
    """Some texts that a parsed pattern matches. Adds to `pumps` the way to each repeat, and what it repeats."""
    texts = [""]
    for kind, argument in tree:
        way, kind = before + texts[0], str(kind)
        if kind == "LITERAL":
            options = [chr(argument)]
        elif kind in ("IN", "ANY", "NOT_LITERAL"):
            one = _compiler.compile(_parser.SubPattern(tree.state, [(getattr(_parser, kind), argument)]))
            own = [chr(each if isinstance(each, int) else each[0]) for k, each in listed(argument) if k != "CATEGORY"]
            options = list(filter(one.match, [*ALPHABET, *own[:2]]))
        elif kind == "BRANCH":
            options = [text for branch in argument[1] for text in examples(branch, way, pumps)[:2]]
        elif kind in ("SUBPATTERN", "ATOMIC_GROUP"):
            options = examples(argument[-1] if kind == "SUBPATTERN" else argument, way, pumps)
        elif kind.endswith("REPEAT"):
            least, most, body = argument
            units = examples(body, way, pumps)
            pumps.update((way, unit) for unit in units[: len(ALPHABET)] if unit and most >= WIDE)
            options = [unit * max(least, 1) for unit in units]
        else:
            options = [""]
            if kind.startswith("ASSERT"):
                examples(argument[1], way, pumps)
        options = options or [""]
        texts = [texts[0] + option for option in options] + [text + options[0] for text in texts[1:4]]
    return texts


def listed(argument):
    return [(str(kind), each) for kind, each in argument if each is not None] if isinstance(argument, list) else []


def inputs(pattern):
    """Pairs of a start and a unit to repeat after it."""
    pumps = set()
    examples(_parser.parse(pattern.pattern, pattern.flags), "", pumps)
    mixed = {("", unit + other) for _, unit in pumps if len(unit) == 1 for other in "a .-/"}
    return sorted(pumps | mixed | {("", way + unit) for way, unit in pumps})


def seconds(pattern, method, start, unit, length):
    text = start + unit * (length // len(unit)) + "\0"
    text = text.encode() if isinstance(pattern.pattern, bytes) else text
    began = time.process_time()
    signal.setitimer(signal.ITIMER_REAL, PATIENCE)
    try:
        getattr(pattern, method)(text)
    except TimeoutError:
        return float("inf")
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
    return time.process_time() - began


def fault(pattern, method):
    for start, unit in inputs(pattern):
        trial = (pattern, method, start, unit)
        if (first := seconds(*trial, SHORT)) < NOISE / MOST_GROWTH:
            continue
        if first > PATIENCE or all(seconds(*trial, LONG) > MOST_GROWTH * seconds(*trial, SHORT) for _ in range(3)):
            return f"{seconds(*trial, LONG):.2f} s to {method} {start!r} and {LONG:,} characters of {unit!r}"
    return None


def give_up(*_):
    raise TimeoutError


def main():
    signal.signal(signal.SIGALRM, give_up)
    control = re.compile(r"\s+$")
    assert fault(control, "findall") and not fault(control, "match"), "the check cannot tell slow from fast"
    found = list(patterns())
    tried = {(pattern, method): place for place, pattern, method in reversed(found) if pattern}
    faults = [f"{place}: {text}" for trial, place in tried.items() if (text := fault(*trial))]
    print("Built at run time, and not tried:", ", ".join(place for place, pattern, _ in found if not pattern))
    print(*faults, f"{len(faults)} of {len(tried)} patterns take more than linear time.", sep="\n")
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
