"""Anthropic Messages as Bedrock and Vertex serve it: with the model in the path, and on Bedrock in event frames.

Both keep the name `anthropic`. The request that a body stands for is in that format, and only HTTP differs.
"""

from __future__ import annotations

import base64
import re

from clearhead.wire.formats.anthropic import Anthropic, AnthropicJoiner
from clearhead.wire.formats.base import Body
from clearhead.wire.formats.frames import FrameDecoder, FrameJoiner, aws_error
from clearhead.wire.formats.streams import Decoder, StreamJoiner
from clearhead.wire.plain import Json, encoded, object_in, string

# Bedrock takes no longer id.
_BEDROCK = re.compile(r"/model/(.{1,2048})/invoke(-with-response-stream)?$")
_VERTEX = re.compile(r"/publishers/anthropic/models/(?!count-tokens:)([^/]+):(?:rawPredict|streamRawPredict)$")


class AnthropicOnBedrock(Anthropic):
    path = "/model/{id}/invoke"

    def serves(self, path: str) -> bool:
        return bool(_BEDROCK.search(path))

    def takes(self, body: bytes) -> bool:
        """Every model on Bedrock is invoked at this path, each with a body of its own, and an ARN names none."""
        return b'"anthropic_version"' in body and b'"messages"' in body

    def from_http(self, body: Json, path: str) -> Json:
        [(model, streams)] = _BEDROCK.findall(path)
        return body | {"model": model, "stream": bool(streams)}

    def to_http(self, request: Json) -> Json:
        return {key: value for key, value in request.items() if key not in ("model", "stream")}

    def error(self, message: str, status: int, code: str) -> Json:
        return aws_error(message, status)

    def decoder(self) -> Decoder:
        return _ChunkDecoder()

    def joiner(self, request: Body) -> StreamJoiner:
        return _ChunkJoiner(self)


class AnthropicOnVertex(Anthropic):
    path = "/publishers/anthropic/models/{id}:rawPredict"

    def serves(self, path: str) -> bool:
        return bool(_VERTEX.search(path))

    def from_http(self, body: Json, path: str) -> Json:
        return body | {"model": _VERTEX.findall(path)[0]}

    def to_http(self, request: Json) -> Json:
        return {key: value for key, value in request.items() if key != "model"}


class _ChunkDecoder(FrameDecoder):
    """Each of Anthropic's events comes in base64, within a frame named `chunk`."""

    def unwrapped(self, name: str, data: Json) -> tuple[str, Json]:
        return (
            ("chunk", object_in(base64.b64decode(string(data.get("bytes")))) or {}) if name == "chunk" else (name, data)
        )


class _ChunkJoiner(FrameJoiner, AnthropicJoiner):
    def wrapped(self, name: str, data: Json) -> tuple[str, Json]:
        if name != "chunk" and "type" not in data:
            return name, data
        return "chunk", {"bytes": base64.b64encode(encoded(data)).decode()}
