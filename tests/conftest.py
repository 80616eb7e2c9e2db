import os
import re
import sys
from contextlib import closing
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, settings
from support.postgres import Postgres

from clearhead import cli
from clearhead.journal.journal import open_store

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--public-data", metavar="FOLDER", help="the public data that docs/benchmarks.md describes")


@pytest.fixture(autouse=True)
def own_user_folder(tmp_path, monkeypatch):
    """No test sees the user's settings or store."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "CLEARHEAD_", "PG")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # or each command compiles all that it imports
    monkeypatch.chdir(tmp_path)


def pytest_generate_tests(metafunc):
    """Give `wire` each of the usual formats. Any other costs time, and so only where the mark `also_in` names it."""
    given = (str(mark.args[0]) for mark in metafunc.definition.iter_markers("parametrize"))
    if "wire" in metafunc.fixturenames and not any(re.search(r"\bwire\b", names) for names in given):
        others = [name for mark in metafunc.definition.iter_markers("also_in") for name in mark.args]
        metafunc.parametrize("wire", ["chat", "responses", "anthropic", *others])


def pytest_collection_modifyitems(config, items):
    """With `also_in("gemini", seed=[0, 1])`, that format runs with only those values of the other parameter."""

    def is_wanted(item):
        given = item.callspec.params if hasattr(item, "callspec") else {}
        marks = (mark for mark in item.iter_markers("also_in") if given.get("wire") in mark.args)
        return all(given[name] in values for mark in marks for name, values in mark.kwargs.items())

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)


class Ran(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs `clearhead` in this process."""

    def command(*arguments):
        monkeypatch.setattr(sys, "argv", ["clearhead", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit:
            cli.main()
        return Ran(exit.value.code or 0, *capsys.readouterr())

    return command


@pytest.fixture
def public_data(pytestconfig):
    if not (folder := pytestconfig.getoption("--public-data")):
        pytest.skip("it reads public data: give --public-data=FOLDER")
    return pytestconfig.invocation_params.dir / folder


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture
def postgres_url(postgres):
    with postgres.database() as url:
        yield url


@pytest.fixture(params=["memory", "file", pytest.param("postgres", marks=pytest.mark.external)])
def location(request):
    """Of an empty store of each kind, as the setting `store` takes it."""
    if request.param == "postgres":
        return request.getfixturevalue("postgres_url")
    return "journal.db" if request.param == "file" else None


@pytest.fixture
def store(location):
    with closing(open_store(location)) as opened:
        yield opened
