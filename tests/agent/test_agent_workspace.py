"""The tools of `clearhead run`."""

import codecs
import os
from pathlib import Path

import pytest
from support.programs import eventually

from clearhead.agent import Workspace
from clearhead.agent.tools import ToolFailed
from clearhead.text import compact_json
from clearhead.text.tokens import count


@pytest.fixture
def root(tmp_path):
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


@pytest.fixture
def use(root):
    tools = {each.name: each for each in Workspace(root, hide=["DUMMY_KEY"]).tools}
    return lambda name, **arguments: tools[name].bind(arguments)()


def test_the_tools_are_small_and_those_that_change_things_ask(root):
    tools = Workspace(root).tools
    assert {each.name: each.ask for each in tools if not each.read_only} == {"edit": True, "shell": True}
    assert count(compact_json([(each.name, each.description, each.schema) for each in tools])) < 450


def test_read_gives_a_range_and_says_how_to_go_on(root, use):
    (root / "a.txt").write_text("".join(f"line {n}\n" for n in range(1, 1001)))
    assert (
        use("read", path="a.txt", start=3, lines=2) == "3\tline 3\n4\tline 4\n[1,000 lines in all; go on with start=5]"
    )
    assert use("read", path="a.txt", start=1000) == "1000\tline 1000"
    assert use("read", path="a.txt", lines=10**9).endswith("start=401]")


def test_a_file_for_secrets_is_masked_to_read_and_grep_and_an_edit_keeps_them(root, use):
    text = "PORT=80\r\nDB_PASSWORD=hunter2\r\n"
    for name in (".env", "prod.env", "settings.py"):
        (root / name).write_bytes(text.encode())
    (root / "link").symlink_to(".env")
    for name in (".env", "prod.env", "link"):
        assert use("read", path=name) == "1\tPORT=80\n2\tDB_PASSWORD=[masked]"
    assert use("grep", pattern="hunter") == "settings.py:2:DB_PASSWORD=hunter2"
    use("edit", path=".env", old="PORT=80", new="PORT=81")
    assert (root / ".env").read_bytes() == text.replace("80", "81").encode()


def test_a_glob_may_have_alternatives_and_start_at_the_path(root, use):
    (root / "src/sub").mkdir(parents=True)
    for name in ("a.txt", "b.md", "src/sub/c.py"):
        (root / name).write_text("port")
    assert use("grep", pattern="port", glob="*.{txt,py}") == "a.txt:1:port\nsrc/sub/c.py:1:port"
    assert use("grep", pattern="port", path="src", glob="./sub/*.{c,{py,pyi}}") == "src/sub/c.py:1:port"
    with pytest.raises(ToolFailed, match="too many alternatives"):
        use("grep", pattern="port", glob="{a,b}" * 40)


def test_grep_and_list_are_bounded_and_count_what_they_leave_out(root, use):
    for number in range(130):
        (root / f"f{number:03}.py").write_text("x" * 5000 + " needle\n")
    for folder in (".git", "node_modules"):
        (root / folder).mkdir()
        (root / folder / "a.py").write_text("needle")
    (root / "picture.py").write_bytes(b"needle\0")
    found = use("grep", pattern="needle", glob="**/*.py").splitlines()
    assert len(found) == 51 and found[0].endswith("x needle") and len(found[0]) < 100 and "80 more" in found[-1]
    assert use("grep", pattern="needle", path=".git") == ".git/a.py:1:needle"
    assert use("grep", pattern="needle", glob="*.md") == "No match."
    assert use("list").endswith("[33 more; go on with start=101]") and "node_modules/" in use("list", start=101)


@pytest.mark.parametrize(
    ("mark", "encoding"),
    [(b"", "utf-8"), (codecs.BOM_UTF8, "utf-8"), (codecs.BOM_UTF16_BE, "utf-16-be"), (b"", "cp1252")],
)
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_file_reads_the_same_however_it_was_saved_and_an_edit_keeps_that(root, use, mark, encoding, end):
    file = root / "naïve name.txt"
    file.write_bytes(mark + f"café{end}two{end}three{end}".encode(encoding))
    file.chmod(0o750)
    assert use("read", path=file.name) == "1\tcafé\n2\ttwo\n3\tthree"
    assert use("grep", pattern="^café$") == f"{file.name}:1:café"
    assert use("edit", path=file.name, old="two\nthree", new="2\n€") == f"Edited {file.name} at line 2."
    assert (
        file.read_bytes() == mark + f"café{end}2{end}€{end}".encode(encoding) and file.stat().st_mode & 0o777 == 0o750
    )


@pytest.mark.parametrize(
    ("name", "arguments", "told"),
    [
        ("edit", {"path": "a.txt", "old": "a", "new": "b"}, "holds old 2 times"),
        ("edit", {"path": "a.txt", "old": "z", "new": "b"}, "does not hold old"),
        ("edit", {"path": "a.txt", "old": "", "new": "b"}, "exists"),
        ("edit", {"path": "a.txt", "old": "a a", "new": "\ud800"}, "encode"),
        ("read", {"path": "a.txt", "start": 9}, "has only 1 line"),
        ("read", {"path": "b.txt"}, "b.txt: No such file"),
        ("read", {"path": "pipe"}, "not a text file"),
        ("read", {"path": "."}, "not a text file"),
        ("read", {"path": "a\0b"}, "null"),
        ("list", {"path": "a.txt"}, "Not a directory"),
        ("grep", {"pattern": "("}, "no regular expression"),
        ("grep", {"pattern": "a{99999999}"}, "simpler pattern"),
        ("grep", {"pattern": "a", "path": "nowhere"}, "No such file"),
    ],
)
def test_a_call_that_cannot_work_says_why_and_changes_nothing(root, use, name, arguments, told):
    (root / "a.txt").write_text("a a\n")
    os.mkfifo(root / "pipe")
    with pytest.raises((ToolFailed, ValueError), match=told):
        use(name, **arguments)
    assert (root / "a.txt").read_text() == "a a\n" and len(list(root.iterdir())) == 2


@pytest.mark.parametrize(
    "path",
    [
        "../out/s.txt",
        "{out}/s.txt",
        "file",
        "folder/s.txt",
        "folder/new.txt",
        "dangling",
        "loop/../file",
        "../work-2/a",
    ],
)
def test_no_file_tool_leaves_the_workspace(root, use, path):
    out = root.parent / "out"
    out.mkdir()
    (out / "s.txt").write_text("private")
    for name, target in {"file": out / "s.txt", "folder": out, "dangling": out / "made.txt", "loop": "loop"}.items():
        (root / name).symlink_to(target)
    calls = [("read", {}), ("list", {}), ("grep", {"pattern": "p"})]
    for name, arguments in [*calls, ("edit", {"old": "", "new": "x"}), ("edit", {"old": "private", "new": "x"})]:
        with pytest.raises(ToolFailed, match="outside the workspace"):
            use(name, path=path.format(out=out), **arguments)
    assert use("grep", pattern="private").startswith("No match.")
    assert [(each.name, each.read_text()) for each in out.iterdir()] == [("s.txt", "private")]


def test_an_edit_creates_folders_follows_an_inner_link_and_does_not_write_through_a_hard_one(root, use):
    assert use("edit", path="a/b.txt", old="", new="one") == "Created a/b.txt."
    (root / "link").symlink_to("a/b.txt")
    (root.parent / "twin").hardlink_to(root / "a/b.txt")
    use("edit", path="link", old="one", new="two")
    assert ((root / "a/b.txt").read_text(), (root.parent / "twin").read_text()) == ("two", "one")


def test_the_shell_runs_in_the_workspace_without_the_key(root, use, monkeypatch):
    monkeypatch.setenv("DUMMY_KEY", "dummy")
    assert use("shell", command='pwd; echo "[$DUMMY_KEY]" >&2; cat; exit 3') == f"{root}\n[]\nexit code: 3"
    output = use("shell", command="seq 200000")
    assert len(output) < 201_000 and "bytes of output dropped" in output and "200000\n" in output


def test_a_command_past_its_timeout_is_killed_with_what_it_started(root, use):
    assert "timeout of 1 seconds" in use("shell", command="sleep 60 & echo $! > pid; wait", timeout=1)
    status = Path("/proc", (root / "pid").read_text().strip(), "stat")
    eventually(lambda: not status.exists() or " Z " in status.read_text(), 10)
