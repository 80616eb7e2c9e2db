"""The downloader of public data, against a server of our own."""

import json
import re
import runpy
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest

SCRIPT = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks" / "public_data.py"))


@pytest.fixture
def server(tmp_path):
    """The URL at which `tmp_path / "served"` is served."""
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "served")) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{http.server_port}"
        http.shutdown()


@pytest.mark.filterwarnings("ignore::ResourceWarning")  # from Python 3.14, for the HTTPError
def test_each_pinned_file_is_fetched_to_its_place_and_a_second_run_gets_what_was_missing(tmp_path, server, capsys):
    data, expected = tmp_path / "data", {}
    for source, target, path in SCRIPT["files"](data):
        assert re.fullmatch("[0-9a-f]{40}", source["commit"]) and target not in expected
        served = tmp_path / "served" / path
        served.parent.mkdir(parents=True, exist_ok=True)
        expected[target] = source.get("conversation", path)
        runs = [{"traj": ["Another conversation, and a longer one. " * 9]}, {"traj": expected[target]}]
        served.write_text(json.dumps(runs if "conversation" in source else path))
    aside = served.rename(tmp_path / "aside")
    assert SCRIPT["download"](data, server) == 1 and not target.exists()
    assert f"Could not get {server}/{path}: HTTP Error 404" in capsys.readouterr().err
    aside.rename(served)
    assert SCRIPT["download"](data, server) == 0 and capsys.readouterr().out == f"{target}\n"
    assert {file: json.loads(file.read_bytes()) for file in data.rglob("*") if file.is_file()} == expected
