"""A small real model behind llama.cpp's server, on loopback.

    with local_model(window=2048) as url:
        OpenAI(base_url=f"{url}/v1", api_key="dummy")

It reads well under 100 tokens a second, so keep prompts short, and assert on token counts, never on time or wording.
"""

import contextlib
import os
import subprocess
import tempfile
import urllib.request

from support.programs import eventually, free_port, program, running


@contextlib.contextmanager
def local_model(window):
    """Yields the server's origin. A test never downloads the model: `.ci/programs` does."""
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    # Several threads spin while they wait for each other, which is very slow beside other tests.
    flags = f"--host 127.0.0.1 --port {port} --ctx-size {window} --parallel 1 --threads 1 --seed 1"
    command, variables = [program("smollm2-server"), *flags.split()], {"PATH": os.environ["PATH"]}
    with (
        tempfile.TemporaryFile() as log,
        running(command, env=variables, stdout=log, stderr=subprocess.STDOUT) as server,
    ):
        eventually(lambda: server.poll() is not None or _is_healthy(url))
        assert server.poll() is None, os.pread(log.fileno(), 10_000, 0).decode(errors="replace")
        yield url


def _is_healthy(url):
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{url}/health", timeout=5):
            return True
    except urllib.error.HTTPError as error:
        error.close()
    except OSError:
        pass
    return False
