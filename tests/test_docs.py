"""The manual's examples run as printed, its links lead somewhere, and the examples of earlier releases still run."""

import gc
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from clearhead import Context, settings

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [*ROOT.glob("*.md"), ROOT / "examples" / "README.md", *sorted(DOCS.rglob("*.md"))]
EXAMPLES_OF_0_1 = tomllib.loads((ROOT / "tests" / "fixtures" / "examples-0.1.toml").read_text("utf-8"))
FENCED = re.compile(r"^(`{3,})(\w*)\n(.*?)^\1$", re.S | re.M)


def blocks(page, language):
    return [text for _, each, text in FENCED.findall(page.read_text("utf-8")) if each == language]


def prose(page):
    return FENCED.sub("", page.read_text("utf-8"))


def anchors(page):
    """Those that GitHub gives the page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    broken = []
    for link in re.findall(r"\]\((?!https?://)([^)]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    return broken


def without_prices(report):
    """They follow the installed price tables."""
    return re.sub(r" *\$[\d.]+|bill is \d+", "", report).strip()


def is_excerpt(shown, printed):
    """Whether the manual shows what was printed, with ⋮ for whatever it leaves out."""
    place = 0
    for piece in shown.split("⋮"):
        if (found := printed.find(piece.strip(), place)) < 0:
            return False
        place = found + len(piece.strip())
    return True


def run(code):
    Path("example.py").write_text(code, "utf-8")
    runpy.run_path("example.py", run_name="__main__")
    gc.collect()  # while the test's filters apply: like most short scripts, an example leaves its store open


def test_the_readmes_first_command_prints_what_the_readme_shows():
    readme = ROOT / "README.md"
    command = shlex.split(blocks(readme, "sh")[0].splitlines()[0], comments=True)
    assert command[:2] == ["uv", "run"]
    ran = subprocess.run([sys.executable, "-m", *command[2:]], cwd=ROOT, capture_output=True, text=True, check=True)
    assert (without_prices(ran.stdout), ran.stderr) == (without_prices(blocks(readme, "text")[0]), "")


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "console")], ids=lambda page: page.name)
def test_a_pages_commands_print_what_it_shows(page, command):
    shutil.copytree(ROOT / "examples", "examples")
    for example in re.split(r"^\$ clearhead ", "".join(blocks(page, "console")), flags=re.M)[1:]:
        arguments, _, shown = example.partition("\n")
        ran = command(*shlex.split(arguments))
        assert (ran.code, ran.err) == (0, "")
        assert is_excerpt(shown, ran.out), f"clearhead {arguments} now prints:\n{ran.out}"


def test_an_excerpt_must_keep_the_words_and_their_order():
    assert [is_excerpt(shown, "a\nb\nc\n") for shown in ("a\n⋮\nc\n", "a\nc\n", "c\n⋮\na\n")] == [True, False, False]


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_a_pages_python_runs(page, capsys, caplog):
    run("\n".join(blocks(page, "python")))
    assert (capsys.readouterr().err, caplog.text) == ("", "")


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize("page", EXAMPLES_OF_0_1)
def test_the_examples_of_version_0_1_still_run(page, capsys, caplog):
    run(EXAMPLES_OF_0_1[page])
    assert (capsys.readouterr().err, caplog.text) == ("", "")


def test_every_link_leads_to_a_file_and_a_heading():
    assert [(page.name, link) for page in PAGES for link in broken_links(page)] == []


def test_a_link_to_a_missing_file_or_heading_is_found():
    Path("page.md").write_text("# The `why` box\n[a](#the-why-box) [b](page.md#gone) [c\nd](gone.md) [e](https://a.b)")
    assert broken_links(Path("page.md")) == ["page.md#gone", "gone.md"]


def test_every_page_that_a_docstring_names_exists():
    sources = [*(ROOT / "src").rglob("*.py"), *(ROOT / "benchmarks").glob("*.py")]
    named = {path for source in sources for path in re.findall(r"`(docs/[\w/-]+\.md)`", source.read_text("utf-8"))}
    assert named and [path for path in named if not (ROOT / path).exists()] == []


def test_the_settings_page_names_every_setting_and_its_file_loads():
    page = DOCS / "reference" / "settings.md"
    assert [key for key in settings.Settings.__struct_fields__ if f"| `{key}`" not in page.read_text("utf-8")] == []
    Path("clearhead.toml").write_text(blocks(page, "toml")[0])
    assert Context().prepare({"model": "gpt-4o", "input": "Hi"}).budget == 60_000
