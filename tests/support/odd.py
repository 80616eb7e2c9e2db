"""Strings that databases refuse, or take for syntax."""

import random

import pytest

ODD_TEXT = "nul \0, halves \udc00 \ud800, \\u0000 \\x00, 100% '\"{,}, é 注文 🙂\r\n"
ODD_NAMES = [
    pytest.param("100%s '\"{,}\\ \\x00 é 注文 🙂", id="syntax"),
    pytest.param(random.Random(0).randbytes(5000).hex(), id="long"),
]
