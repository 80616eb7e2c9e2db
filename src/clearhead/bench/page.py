"""Save a report: a page of successes and failures, the inspector that it links into, and JSON."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from urllib.parse import urlencode

import jinja2

from clearhead.bench.report import Report
from clearhead.bench.scenario import File
from clearhead.errors import SettingsError
from clearhead.inspector import export
from clearhead.journal.store import Store

PAGE, STEPS, RESULTS = "bench.html", "bench-steps.html", "bench.json"


def prepare(folder: Path) -> None:
    """Before the runs, so that none is paid for and then lost."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise SettingsError(f"cannot write to {folder}: {error.strerror}") from None


def write(report: Report, files: Sequence[File], store: Store, folder: Path) -> None:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    template = environment.from_string(resources.files("clearhead.bench").joinpath("page.html").read_text("utf-8"))
    html = template.render(report=report, about={file.name: file.template.about for file in files}, link=_link)
    try:
        (folder / RESULTS).write_text(json.dumps(report.as_json(), indent=2), "utf-8")
        (folder / PAGE).write_text(html, "utf-8", "replace")
    except OSError as error:
        raise SettingsError(f"cannot write to {folder}: {error.strerror}") from None
    export.write(store, [run.conversation for run in report.runs if run.steps], folder / STEPS)


def _link(conversation: str, step: int) -> str:
    return f"{STEPS}#{urlencode({'c': conversation, 's': step})}"
