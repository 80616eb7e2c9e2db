from pathlib import Path

import pytest
from support.script import Script

from clearhead import Context, SettingsError, settings


def budget(**arguments):
    return Context(**arguments).prepare(Script("chat").request()).budget


def test_arguments_win_over_variables_and_variables_over_the_file(monkeypatch):
    Path("clearhead.toml").write_text("budget = 3000\n[shares]\nstate = 0.1\n[tools.grep]\ncap = 200\n")
    assert budget() == 3000
    monkeypatch.setenv("CLEARHEAD_BUDGET", "4000")
    monkeypatch.setenv("CLEARHEAD_SHARES", '{"evidence": 0.2}')
    assert (budget(), budget(budget=5000)) == (4000, 5000)
    merged = settings.load(tools={"ls": {"cap": 300}})
    assert (merged.shares.state, merged.shares.evidence, list(merged.tools)) == (0.1, 0.2, ["grep", "ls"])


def test_the_default_budget_is_the_control_layer_and_a_working_allowance():
    packet = Context().prepare(Script("chat", system="rule " * 20_000).request())
    assert packet.budget == packet.layers.control + 48_000


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_gives_the_same_settings(encoding):
    Path("clearhead.toml").write_bytes("# żółć\r\nbudget = 3000\r\n".encode(encoding))
    assert budget() == 3000


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"budgit": 1}, "unknown setting 'budgit': did you mean budget?"),
        ({"shares": {"evidance": 0.1}}, "'evidance' under shares: did you mean evidence?"),
        ({"tools": {"grep": {"caps": 200}}}, "did you mean cap?"),
        ({"tools": {"ls": {}, "grep": {"cap": 1}}}, "bad setting tools.grep.cap"),
        ({"budget": 0}, "bad setting budget: Expected int >= 1"),
        ({"budget": "16k"}, "bad setting budget: Expected int"),
        ({"cap": 5}, "bad setting cap: Expected int >= 100"),
        ({"wire": "morse"}, "bad setting wire: expected chat, responses, anthropic, gemini or converse"),
        (
            {"shares": {"history": 0.7}},
            "bad setting shares: state (0.25), evidence (0.4) and history (0.7) must add up to 0.9",
        ),
        ({"store": "mysql://db"}, "bad setting store"),
        ({"policy": "Belief"}, "expected belief, summary or full, got 'Belief'"),
        ({"policy": "\ud83d"}, "bad setting policy"),
        ({"id": 7}, "bad setting id"),
        ({"shapers": len}, "bad setting shapers"),
    ],
)
def test_a_bad_setting_is_named(arguments, message):
    with pytest.raises(SettingsError) as error:
        Context(**arguments)
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("budget = \n", r"clearhead.toml: .*line 1"),
        pytest.param("a" + ".a" * 100_000 + " = 1", "nested too deeply", id="deep key"),
        ("budgit = 1", "'budgit' in clearhead.toml"),
        ("cap = 1", "cap in clearhead.toml"),
        ("cap = 200\n# café", "line 2 is not utf-8 text; save it as UTF-8"),
        (r'store = "C:\Users\ana\a.db"', "line 1.*write a Windows path with /"),
        (r'store = "D:\data\a.db"', "line 1.*write a Windows path with /"),
        (r'store = "C:\temp\new.db"', "store in clearhead.toml: it holds a control character; write a Windows path"),
        (r'retrieval.folders = ["C:\notes"]', "retrieval.folders in clearhead.toml: it holds a control character"),
    ],
)
def test_a_fault_in_the_file_names_the_file(text, message):
    Path("clearhead.toml").write_text(text, "cp1252")
    with pytest.raises(SettingsError, match=message):
        Context()


@pytest.mark.parametrize("typed", ["{} ", "{}\r", '"{}"', "'{}'"])
def test_a_variable_as_windows_or_an_env_file_leaves_it_gives_the_same_settings(monkeypatch, typed):
    for name, value in {"BUDGET": "3000", "STORE": "a b.db", "SHARES": '{"state": 0.1}', "CAP": ""}.items():
        monkeypatch.setenv(f"CLEARHEAD_{name}", typed.format(value))
    read = settings.load()
    assert (read.budget, read.store, read.shares.state, read.cap) == (3000, "a b.db", 0.1, None)


def test_a_path_object_is_taken_at_any_depth():
    assert settings.load(retrieval={"folders": [Path("kb")]}).retrieval.folders == ("kb",)


def test_a_misspelt_variable_is_named(monkeypatch):
    monkeypatch.setenv("CLEARHEAD_BUGDET", "1")
    with pytest.raises(SettingsError, match="did you mean CLEARHEAD_BUDGET"):
        Context()
