"""Check arguments against a tool's own schema, offline and in bounded time."""

from __future__ import annotations

import functools
import itertools
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import regex
from jsonschema import Draft202012Validator, ValidationError, validators
from jsonschema.exceptions import UnknownType, best_match
from referencing import Registry
from referencing.exceptions import Unresolvable

from clearhead.prompts import tools as prompts
from clearhead.text import clipped
from clearhead.wire.plain import Json

Keyword = Callable[[Any, Any, Any, Any], Iterable[ValidationError] | None]

_SECONDS = 1.0
_DEEPEST = 100
_MOST_FAULTS = 5
_FAULT_WIDTH = 200
_MALFORMED = (Unresolvable, UnknownType, TypeError, AttributeError, LookupError, ValueError, ArithmeticError)


def faults(arguments: Json, schema: Json) -> list[str]:
    """Return what is wrong with some arguments.

    A rule that is malformed, or lies behind a `$ref` to another document, is left to the tool itself.
    """
    check = _Check()
    dialect = _dialect(schema)
    keywords = dict(dialect.VALIDATORS)
    keywords |= {"pattern": check.pattern, "patternProperties": check.pattern_properties}
    keywords["additionalProperties"] = functools.partial(check.other_properties, keywords["additionalProperties"])
    guarded = {name: functools.partial(check.guarded, keyword) for name, keyword in keywords.items()}
    # With `$schema` left in, a reference to the root would switch back to the library's unguarded keywords.
    root = {key: value for key, value in schema.items() if key != "$schema"}
    try:
        # Only an explicit registry stops the library from fetching a remote reference.
        validator = validators.extend(dialect, guarded)(root, registry=Registry())  # type: ignore[no-untyped-call]
        errors = [best_match([error]) for error in itertools.islice(validator.iter_errors(arguments), _MOST_FAULTS)]
    except (TimeoutError, RecursionError):
        return [prompts.TOO_INVOLVED]
    except _MALFORMED:
        return []
    return [clipped(f"arguments{error.json_path[1:]}: {error.message}", _FAULT_WIDTH) for error in errors]


def _dialect(schema: Json) -> Any:
    declared = {"$schema": str(schema.get("$schema"))}
    return validators.validator_for(declared, default=Draft202012Validator)


class _Check:
    """Schema keywords with limits on time and depth, so that a pattern or a loop of references cannot hang a step."""

    def __init__(self) -> None:
        self._deadline = time.monotonic() + _SECONDS
        self._depth = 0

    def guarded(self, keyword: Keyword, *given: Any) -> list[ValidationError]:
        if self._depth >= _DEEPEST or time.monotonic() > self._deadline:
            raise TimeoutError
        self._depth += 1
        try:
            return list(keyword(*given) or ())
        except (*_MALFORMED, regex.error):
            return []
        finally:
            self._depth -= 1

    def pattern(self, validator: Any, pattern: str, instance: object, schema: Json) -> Iterator[ValidationError]:
        if isinstance(instance, str) and not self._matches(pattern, instance):
            yield ValidationError(f"must match {pattern!r}")

    def pattern_properties(
        self, validator: Any, patterns: Json, instance: object, schema: Json
    ) -> Iterator[ValidationError]:
        for key, value in instance.items() if isinstance(instance, dict) else ():
            for pattern, rule in patterns.items():
                if self._matches(pattern, key):
                    yield from validator.descend(value, rule, path=key)

    def other_properties(
        self, keyword: Keyword, validator: Any, rule: object, instance: object, schema: Json
    ) -> Iterable[ValidationError] | None:
        if isinstance(instance, dict) and (patterns := schema.get("patternProperties")):
            instance = {key: instance[key] for key in instance if not any(self._matches(p, key) for p in patterns)}
        return keyword(validator, rule, instance, {"properties": schema.get("properties", {})})

    def _matches(self, pattern: str, text: str) -> bool:
        return regex.search(pattern, text, timeout=max(self._deadline - time.monotonic(), 0.001)) is not None
