"""Files as crashes, editors and archivers leave them."""

from pathlib import Path

import pytest
from support.logs import opened, said

from clearhead.errors import TranscriptError
from clearhead.transcripts import files

ONE, A, TWO = (
    f'{{"role": "{role}", "content": "{words}"}}'.encode()
    for role, words in zip(("user", "assistant", "user"), "1A2", strict=True)
)


def read(data):
    Path("log").write_bytes(data)
    transcript, exchanges = opened("log")
    return said(transcript, exchanges)[-1], transcript.warnings


@pytest.mark.parametrize(
    "broken", [b'{"role": "us', b'{"role": "caf\xc3', b'er", "content": "x"}', b"2026-01-01 crash"]
)
@pytest.mark.parametrize("place", range(4))
def test_a_broken_line_is_left_out_with_a_warning(broken, place):
    lines = [ONE, A, TWO]
    lines.insert(place, broken)
    request, [warning] = read(b"\n".join(lines))
    assert request == list("1A2") and warning.startswith(f"line {place + 1},") and "left out" in warning


def test_many_broken_lines_get_few_warnings():
    _, warnings = read(b"\n".join([ONE, *[b"{"] * 100, A]))
    assert (len(warnings), warnings[-1]) == (6, "left out 95 more broken lines")


def test_two_records_on_a_line_are_both_read():
    assert read(ONE + b"\n\x00\x00" + A + TWO) == (list("1A2"), [])


def test_a_whole_line_in_another_encoding_is_an_error():
    with pytest.raises(TranscriptError, match="line 3: not utf-8"):
        read(b"\n".join([ONE, A, TWO.replace(b"2", b"caf\xe9")]))


def test_a_cut_array_is_not_taken_for_lines():
    with pytest.raises(TranscriptError, match="not valid JSON"):
        read(b"[\n" + ONE + b"\n,\n" + A + b"\n" + TWO)


def test_a_compressed_log_is_read_within_the_limit(monkeypatch):
    packed = files.zstd.compress(b"\n".join([ONE, A, TWO]) + b"\n" * 1000)
    assert read(packed) == (list("1A2"), [])
    with pytest.raises(TranscriptError, match="compressed file is damaged"):
        read(packed[:-5])
    monkeypatch.setattr(files, "MAX_BYTES", 500)
    with pytest.raises(TranscriptError, match="past the limit"):
        read(packed)
