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
from clearhead.bench.scenario import ScenarioFile
from clearhead.errors import SettingsError
from clearhead.inspector import export
from clearhead.journal.store import Store
from clearhead.text.masking import masked, masked_json

PAGE, STEPS, RESULTS = "bench.html", "bench-steps.html", "bench.json"


def check_folder(folder: Path) -> None:
    """Before the runs, so that none is paid for and then lost."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise SettingsError(f"cannot write to {folder}: {error.strerror}") from None


def save(report: Report, files: Sequence[ScenarioFile], store: Store, folder: Path) -> None:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, finalize=_shown
    )
    template = environment.from_string(resources.files("clearhead.bench").joinpath("page.html").read_text("utf-8"))
    html = template.render(report=report, about={file.name: file.template.about for file in files}, link=_link)
    export.write_private(folder / RESULTS, json.dumps(masked_json(report.as_json()), indent=2))
    export.write_private(folder / PAGE, html)
    export.export(store, [run.conversation for run in report.runs if run.steps], folder / STEPS)


def _shown(value: object) -> object:
    """Each plain string is masked before it is escaped. A macro's markup has been through here already."""
    return masked(value) if type(value) is str else value


def _link(conversation: str, step: int) -> str:
    return f"{STEPS}#{urlencode({'c': conversation, 's': step})}"
