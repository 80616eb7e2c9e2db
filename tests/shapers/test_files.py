"""A file that the agent reads is shown exactly, in whole passages."""

import json

import pytest
from support.outputs import CASES, Maker
from support.recall import MARKER, arguments_of, recalled
from support.shaping import restored, shaped

NAMES = [f"{Maker(n).word()}-{Maker(-n).word()}{n}" for n in range(1, 300)]
NAME = NAMES[180]

# A file's opening, its passages, what stands between them, and its ending.
FILES = {
    "app.json": (
        '{\n  "jobs": {\n',
        '    "@": {\n      "rate": 1.10,\n      "tags": [\n        "a"\n      ]\n    }',
        ",\n",
        "\n  }\n}",
    ),
    "list.json": ("[\n", '  {\n    "size": 2,\n    "name": "@",\n    "on": true\n  }', ",\n", "\n]"),
    "jobs.yaml": ("jobs:\n", "- image: base\n  name: @\n  env:\n    MODE: fast  \n  retries: 2", "\n", "\n"),
    "Cargo.lock": (
        "version = 4\n\n",
        '[[package]]\nname = "@"\nversion = "1.2.0"\ndependencies = [\n "log",\n]',
        "\n\n",
        "\n",
    ),
    "yarn.lock": ("# yarn lockfile v1\n\n", '"@^1.0.0":\n  version "1.0.4"\n  dependencies:\n    ms "2"', "\n\n", "\n"),
    "prices.csv": ("sku,price,note\r\n", '@,1.10,"a, b"', "\r\n", "\r\n"),
    "index.html": (
        "<!doctype html>\n<body>\n",
        "  <section>\n    <h2>@</h2>\n    <p hidden>Soon &amp; new</p>\n  </section>",
        "\n",
        "\n</body>",
    ),
    "guide.md": (
        "# Guide\n\n",
        "## @\n\nIt runs at night and\nwrites a report.\n\n```sh\n# start\n\nrun\n```\n\nThat is all.",
        "\n\n",
        "\n",
    ),
    "run.log": ("", "2026-01-05 10:00:00 \x1b[32mINFO\x1b[0m started @  ", "\n", "\n"),
    "jobs.py": (
        "import os\n\n\n",
        '# Runs daily.\n#\n# Slow.\ndef run(name="@"):\n    text = """\nA\n"""\n\n    return text',
        "\n\n\n",
        "\n",
    ),
    "Jobs.cs": (
        "class Jobs\n{\n",
        '\tvoid Run()\n\t{\n\t\tif (Ready)\n\t\t{\n\t\t\tStart("@");\n\t\t}\n\n\t\tLog();\n\t}',
        "\n\n",
        "\n}",
    ),
}
GUTTERS = {"none": "{1}", "arrow": "{0:6}→{1}", "tab": "{0:6}\t{1}", "colon": "{0}: {1}", "bar": "{0:05}| {1}"}


def file(path, gutter="none"):
    """The file, and its passage for `NAME`, both with the line numbers."""
    head, passage, gap, tail = FILES[path]
    text = head + gap.join(passage.replace("@", name) for name in NAMES) + tail
    lines = [GUTTERS[gutter].format(*numbered) for numbered in enumerate(text.removesuffix("\n").split("\n"), 1)]
    first = text[: text.index(passage.replace("@", NAME))].count("\n")
    return "\n".join(lines), "\n".join(lines[first : first + passage.count("\n") + 1])


def without_notes(text):
    return "\n".join(line for line in text.split("\n") if not line.startswith(("[Read a line", "[Outline of")))


@pytest.mark.parametrize("gutter", GUTTERS)
@pytest.mark.parametrize("path", FILES)
def test_the_named_passage_is_whole_and_every_line_is_exact(path, gutter):
    original, passage = file(path, gutter)
    text, rule, context = shaped(original, 800, f"cat {path}", f"Bitte {NAME} anpassen.")
    assert rule == "source" and passage in text
    assert restored(without_notes(text), context) == original


def test_a_file_inside_a_tools_json_is_exact_too():
    original, passage = file("app.json")
    text = shaped(json.dumps({"exit": 0, "output": original}), 800, "cat app.json", f"Look at {NAME}.")[0]
    assert passage in json.loads(text)["output"]


def test_a_file_on_one_line_is_shown_in_exact_stretches():
    _, original, odd = CASES["records"]()
    record = json.dumps(json.loads(original)["data"]["accounts"][77])
    text, rule, context = shaped(original, 1200, "cat accounts.json", f"Look at {json.loads(record)['id']}.")
    assert rule == "source" and record in text and all(name in text for name in odd)
    at = 0
    for part in text.split("\n"):
        if marker := MARKER.fullmatch(part):
            assert arguments_of(marker[2])["offset"] == at
            at += int(marker[1].split()[0].replace(",", ""))
        else:
            assert original.startswith(part, at)
            at += len(part)
    assert at == len(original) and recalled(context, ref="e3") == original


def test_a_long_function_is_whole_though_it_is_called_in_many_places():
    body = "\n\n".join(f"    total += step({n})\n    check(total, {n})" for n in range(40))
    wanted = f"def settle_all(total):\n{body}\n    return total\n"
    callers = [f"def job_{n}(total):\n    return settle_all(total + {n})\n" for n in range(90)]
    others = [f"def other_{n}(a):\n    a += {n}\n    return a\n" for n in range(200)]
    original = "\n\n".join([*callers, *others[:100], wanted, *others[100:]])
    assert wanted in shaped(original, 1500, "cat jobs.py", "Make settle_all faster.")[0]


def test_what_is_left_out_of_code_is_outlined():
    original = "\n\n".join(f"def job_{n}(total):\n" + f"    total = add(total, {n})\n" * 30 for n in range(30))
    text = shaped(original, 2500, "cat jobs.py", "Tidy up.")[0]
    line = original[: original.index("def job_20(")].count("\n") + 1
    assert f"{line}: def job_20(total):" in text.rpartition("[Outline of the omitted lines: ")[2]


@pytest.mark.parametrize("name", ["export_with_decimal_commas", "slow_request", "pods_in_yaml", "records_by_key"])
def test_a_file_of_data_keeps_its_outliers(name):
    _, original, deciding = CASES[name]()
    text, rule, _ = shaped(original, 1500, "cat data.dat", "Tidy up.")
    assert rule == "source" and [part for part in deciding if part not in text] == []


def test_a_log_file_keeps_its_error_with_its_timestamp():
    lines = [f"2026-01-05 10:00:{n % 60:02} INFO tick {n}" for n in range(2000)]
    lines[900:900] = ["2026-01-05 10:00:00 ERROR lost", '  File "a.py", line 3', "KeyError: 'a'"]
    assert "\n".join(lines[900:903]) in shaped("\n".join(lines), command="cat app.log")[0]


def test_a_ci_jobs_log_is_no_file_to_edit():
    lines = [f"2026-01-05T10:00:00.1234567Z step {n}" for n in range(2000)]
    text, rule, _ = shaped("\n".join([*lines, "2026-01-05T10:00:00.1234567Z ##[error]Boom"]), command="cat job.log")
    assert rule == "log" and "\n##[error]Boom" in text
