"""Programs that tests run beside the product. `.ci/run` installs them."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import time

import pytest

START_SECONDS = 120


def missing(what):
    """On a user's machine the test is skipped. In CI that would hide a broken install."""
    if os.environ.get("CI"):
        pytest.fail(f"{what}, and CI must run every test", pytrace=False)
    pytest.skip(what)


def program(name, *folders):
    """Its path, from PATH or else these folders."""
    path = os.pathsep.join([os.environ["PATH"], *map(str, folders)])
    return shutil.which(name, path=path) or missing(f"{name} is not installed")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextlib.contextmanager
def running(command, **options):
    """A process that is killed on the way out, with all that it started."""
    with subprocess.Popen(command, start_new_session=True, **{"stdin": subprocess.DEVNULL} | options) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def eventually(condition, seconds=START_SECONDS):
    """The first result that is true."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return result


@contextlib.contextmanager
def serve(upstream, *flags):
    """`clearhead serve` in a process of its own, which has its address as `url`."""
    command = [sys.executable, "-m", "clearhead", "serve", "--upstream", upstream, "--port", "0", *map(str, flags)]
    with running(command, stdout=subprocess.PIPE, text=True) as process:
        line = process.stdout.readline()
        assert line.startswith("Serving on "), "the proxy did not start"
        process.url = line.split()[2]
        yield process
