"""A request is sent again after a dropped connection only where the model cannot have done the work."""

import asyncio

import aiohttp
import pytest
from yarl import URL

from clearhead.proxy import upstream


async def sends_until_answered(seconds_before_the_drop):
    seen = []

    async def serve(reader, writer):
        seen.append(await reader.readuntil(b"{}"))
        if len(seen) == 1:
            await asyncio.sleep(seconds_before_the_drop)
        else:
            writer.write(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        sender = upstream.Upstream(URL(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"), 30)
        try:
            async with await sender.send("POST", "/v1/chat/completions", {}, b"{}") as reply:
                return len(seen), reply.status
        except aiohttp.ServerDisconnectedError:
            return len(seen), None
        finally:
            await sender.close()


@pytest.mark.parametrize(("stale", "wait", "expected"), [(30, 0, (2, 200)), (0.01, 0.05, (1, None))])
def test_only_a_connection_that_drops_at_once_is_tried_again(monkeypatch, stale, wait, expected):
    monkeypatch.setattr(upstream, "_STALE_SECONDS", stale)
    assert asyncio.run(sends_until_answered(wait)) == expected
