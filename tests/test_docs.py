"""The README's and the manual's examples run as printed."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from clearhead import Context, settings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.S)


def without_prices(report):
    """They follow the installed price tables."""
    return re.sub(r" *\$[\d.]+|bill is \d+", "", report).strip()


def test_the_readmes_first_command_prints_what_the_readme_shows():
    readme = ROOT / "README.md"
    command = shlex.split(blocks(readme, "sh")[0].splitlines()[0], comments=True)
    assert command[:2] == ["uv", "run"]
    ran = subprocess.run([sys.executable, "-m", *command[2:]], cwd=ROOT, capture_output=True, text=True, check=True)
    assert (without_prices(ran.stdout), ran.stderr) == (without_prices(blocks(readme, "text")[0]), "")


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_a_pages_python_runs(page):
    ran = subprocess.run([sys.executable, "-c", "\n".join(blocks(page, "python"))], capture_output=True, text=True)
    assert (ran.returncode, ran.stderr) == (0, "")


def test_the_settings_page_names_every_setting_and_its_file_loads():
    page = ROOT / "docs" / "settings.md"
    assert [key for key in settings.Settings.__struct_fields__ if f"| `{key}`" not in page.read_text("utf-8")] == []
    Path("clearhead.toml").write_text(blocks(page, "toml")[0])
    assert Context().prepare({"model": "gpt-4o", "input": "Hi"}).budget == 60_000
