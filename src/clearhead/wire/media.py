"""Measure the pictures, PDFs and sound in a request, which are never counted as text."""

from __future__ import annotations

import base64
import io
import math
import re
from dataclasses import dataclass, field
from typing import Literal

from clearhead.lazy import lazy

Kind = Literal["picture", "file", "sound", "video"]

_UNKNOWN_PIXELS = (2048, 2048)
_UNKNOWN_FILE_TOKENS = 4_500
_TEXT_TOKENS_PER_PAGE = 3_000
_PAGE_PIXELS = (1024, 1325)
_BYTES_PER_SOUND_TOKEN = 250
"""Of a video too: Gemini takes about 300 tokens for a second, which few videos fit in less than 75 kB."""
_BYTES_PER_FILE_TOKEN = 3


@dataclass(frozen=True)
class Media:
    """A picture, file or sound. `encoded` is its base64, and empty if the request only links to it."""

    kind: Kind
    encoded: str = field(default="", repr=False)
    detail: str = "auto"

    @lazy
    def pixels(self) -> tuple[int, int] | None:
        import imagesize

        try:
            width, height = imagesize.get(io.BytesIO(self._decoded()))
        except Exception:  # the provider judges a damaged picture; we only need a safe size
            return None
        return (int(width), int(height)) if width > 0 and height > 0 else None

    @lazy
    def pages(self) -> int | None:
        data = self._decoded()
        if b"%PDF" not in data[:1024]:
            return None
        import pypdf

        try:
            return len(pypdf.PdfReader(io.BytesIO(data)).pages)
        except Exception:  # as for pictures
            return None

    def tokens(self, model: str, dense: bool) -> int:
        """Return its tokens by the model's published rule. `dense` is for Claude models with high resolution."""
        if self.kind == "picture":
            return _picture_tokens(self.pixels or _UNKNOWN_PIXELS, self.detail, model, dense)
        if self.kind == "file" and self.pages:
            return self.pages * (_TEXT_TOKENS_PER_PAGE + _picture_tokens(_PAGE_PIXELS, "high", model, dense))
        per_token = _BYTES_PER_FILE_TOKEN if self.kind == "file" else _BYTES_PER_SOUND_TOKEN
        return math.ceil(len(self.encoded) * 3 / 4 / per_token) or _UNKNOWN_FILE_TOKENS

    def __str__(self) -> str:
        if self.kind == "picture" and self.pixels:
            return "{}x{} picture".format(*self.pixels)
        return f"{self.pages}-page PDF" if self.kind == "file" and self.pages else self.kind

    def _decoded(self) -> bytes:
        try:
            return base64.b64decode(self.encoded + "==", altchars=b"-_")
        except ValueError:
            return b""


def _picture_tokens(pixels: tuple[int, int], detail: str, model: str, dense: bool) -> int:
    width, height = pixels
    if "claude" in model:
        longest, most = (2576, 4784) if dense else (1568, 1568)
        scale = min(1, longest / max(pixels))
        return min(most, _tiles(width * scale, height * scale, 28))
    if "gemini" in model:
        return max(1120, 258 * _tiles(width, height, 768))
    if re.search(r"gpt-4(o|-turbo|\.1(?!-mini|-nano))", model):
        scale = min(1, 2048 / max(pixels), 768 / min(pixels))
        return 85 if detail == "low" else 85 + 170 * _tiles(width * scale, height * scale, 512)
    patches = min(_tiles(width, height, 32), 10_000 if detail == "original" else 2_500)
    return math.ceil(patches * (2.46 if re.search("mini|nano", model) else 1.2))


def _tiles(width: float, height: float, side: int) -> int:
    return math.ceil(round(width) / side) * math.ceil(round(height) / side)
