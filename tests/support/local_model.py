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
from pathlib import Path

from support.programs import eventually, free_port, missing, running

SERVE = Path(__file__).parents[3] / "shared" / "local-model" / "serve"
# Read on import, before any test is given a home of its own.
_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")


@contextlib.contextmanager
def local_model(window, size="135M"):
    """Yields the server's origin. A test never downloads the model: `.ci/programs` does, in the size 135M."""
    if not (SERVE.is_file() and (_CACHE / "clearhead-local-model" / f"smollm2-{size}-q8_0.gguf").is_file()):
        missing(f"llama.cpp with SmolLM2 {size} is not installed")
    port = free_port()
    url, command = f"http://127.0.0.1:{port}", ["bash", SERVE, str(port), size, str(window)]
    # Its threads spin while they wait for each other, which is very slow beside other tests.
    variables = {"PATH": os.environ["PATH"], "XDG_CACHE_HOME": str(_CACHE), "LLAMA_ARG_THREADS": "1"}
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
