"""Python types as JSON schemas, and a model's JSON as values of those types."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any

import msgspec

from clearhead.errors import SettingsError
from clearhead.text import clipped
from clearhead.tool_search.schema import faults
from clearhead.wire.plain import Json, plain

_FENCED = re.compile(r"^```(?:json)?[ \t]*\r?\n(.*)\n```", re.S | re.M)
_MOST_FENCES = 8
_FAULT_WIDTH = 500


class Mismatch(Exception):
    """Says what is wrong, in words for the model."""


def schema_of(kind: Any, what: str) -> Json:
    """`kind` is a schema already, or any type that msgspec or pydantic can describe."""
    if isinstance(kind, Mapping):
        schema: Json = plain(kind)
        return schema
    definitions: Json = {}

    def pydantic(model: Any) -> Json:
        if not hasattr(model, "model_json_schema"):
            raise NotImplementedError
        own: Json = model.model_json_schema()
        definitions.update(own.pop("$defs", {}))
        return own

    try:
        schema = msgspec.json.schema(kind, schema_hook=pydantic)
    except (TypeError, NameError) as error:
        raise SettingsError(f"{what} has a type that JSON cannot hold: {error}") from None
    definitions |= schema.pop("$defs", {})
    if root := schema.get("$ref"):  # providers want the object itself at the top
        name = root.rpartition("/")[2]
        is_recursive = json.dumps(root) in json.dumps(definitions)
        schema = dict(definitions[name]) if is_recursive else definitions.pop(name)
        schema.pop("title", None)
    return schema | ({"$defs": definitions} if definitions else {})


def converted(value: Any, kind: Any) -> Any:
    if isinstance(kind, Mapping):
        if found := faults(value, dict(kind)):
            raise Mismatch("; ".join(fault.replace("arguments", "$", 1) for fault in found))
        return value
    try:
        return msgspec.convert(value, kind, strict=False, str_keys=True, dec_hook=_validated)
    except (msgspec.ValidationError, UnicodeError, RecursionError) as error:
        raise Mismatch(clipped(" ".join(str(error).split()), _FAULT_WIDTH)) from None


def answer_in(text: str, kind: Any) -> Any:
    """Models often put their JSON in a code fence."""
    fenced = _FENCED.search(text) if text.count("```") <= _MOST_FENCES else None
    try:
        value = json.loads(fenced[1] if fenced else text)
    except (ValueError, RecursionError) as error:
        raise Mismatch(f"it is not JSON ({error})") from None
    return converted(value, kind)


def _validated(model: Any, value: object) -> object:
    return model.model_validate(value)
