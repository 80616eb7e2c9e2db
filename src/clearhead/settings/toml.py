"""Read a TOML file as people save it."""

from __future__ import annotations

import json
import re
import tomllib
from pathlib import Path
from typing import Any

BACKSLASHES = "write a Windows path with / or with each \\ doubled"
_MOST_BYTES = 1_000_000
_TOO_DEEP = "it is nested too deeply"
# tomllib takes quadratic time over the parts of one dotted key.
_DEEP_KEY = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){100}""")


def read_toml(path: Path) -> dict[str, Any]:
    """Raises OSError, or a ValueError that names the cause."""
    with path.open("rb") as file:
        data = file.read(_MOST_BYTES + 1)
    if len(data) > _MOST_BYTES:
        raise ValueError(f"it is past the limit of {_MOST_BYTES:,} bytes")
    try:
        text = data.decode(json.detect_encoding(data))
        if _DEEP_KEY.search(text):
            raise ValueError(_TOO_DEEP)
        return tomllib.loads(text)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line} is not {error.encoding} text; save it as UTF-8") from None
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    except tomllib.TOMLDecodeError as error:
        hint = f"; {BACKSLASHES}" if re.search("hex value|Unescaped", str(error)) else ""
        raise ValueError(f"{error}{hint}") from None
