"""Each agent's calls are read as it makes them.

The wrappers and notices are those of Codex CLI 0.177, opencode 1.19 and Gemini CLI 0.72, and of some older versions.
"""

import json

import pytest

from clearhead.toolcalls import ToolCall
from clearhead.toolcalls.action import Write
from clearhead.wire.harness import own_words
from clearhead.wire.message import Part

TEXT = "def tax(total):\n    return total // 5\n\n\nRATE = 20\n"
LINES = TEXT.splitlines()
PATCH = "*** Begin Patch\n*** Update File: tax.py\n@@\n-RATE = 20\n+RATE = 21\n*** End Patch"
EDIT = {"file_path": "tax.py", "old_string": "20", "new_string": "21"}


def made(tool, arguments, result="", **grounds):
    arguments, result = (each if isinstance(each, str) else json.dumps(each) for each in (arguments, result))
    return ToolCall(Part("call", arguments, name=tool), [Part("result", result)], **grounds)


def codex(output, code=0):
    return f"Chunk ID: 84ef0c\nWall time: 0.1 seconds\nProcess exited with code {code}\nOutput:\n{output}"


def script(*printed, ending="completed"):
    return "\n".join([f"Script {ending}\nWall time 0.5 seconds\nOutput:\n", *printed])


def command(output, code=0):
    return json.dumps({"chunk_id": "9a", "wall_time_seconds": 0.1, "exit_code": code, "output": output})


def gemini(output, code=0):
    footer = f"Exit Code: {code}\n" * bool(code) + "Process Group PGID: 284"
    return {"output": f"<untrusted_context>\nOutput: {output.rstrip() or '(empty)'}\n{footer}\n</untrusted_context>"}


def numbered(form, first=1):
    return "".join(form.format(number, line) + "\n" for number, line in enumerate(LINES, first))


def opencode(footer, first=1):
    return f"<path>/r/tax.py</path>\n<type>file</type>\n<content>\n{numbered('{}: {}', first)}\n({footer})\n</content>"


@pytest.mark.parametrize(
    ("tool", "arguments", "kind", "effect"),
    [
        ("exec_command", {"cmd": "rg -n tax src", "workdir": "/r"}, "search", "NONE"),
        ("shell", {"command": ["bash", "-lc", "git reset --hard"]}, "run", "OUTSIDE"),
        ("shell_command", {"command": "curl -X POST localhost/a"}, "run", "OUTSIDE"),
        ("write_stdin", {"session_id": 7, "chars": ""}, "run", "ROUTINE"),
        ("write_stdin", {"session_id": 7, "chars": "y\n"}, "run", "UNKNOWN"),
        ("apply_patch", PATCH, "edit", "FILES"),
        ("apply_patch", {"patchText": PATCH}, "edit", "FILES"),
        ("exec_command", {"cmd": f"apply_patch <<'EOF'\n{PATCH}\nEOF"}, "edit", "FILES"),
        ("exec", f"const patch = `{PATCH}`;\ntext(await tools.apply_patch(patch))", "edit", "FILES"),
        ("exec", f"await tools.apply_patch({json.dumps(PATCH.split(chr(10)))}.join('\\n'))", "edit", "FILES"),
        ("exec", "text(await tools.exec_command({cmd: 'git push'})) // don't wait", "run", "OUTSIDE"),
        ("exec", "await tools.exec_command({cmd: 'ls'}); await tools.mcp__crm__refund({id: 1})", "run", "OUTSIDE"),
        ("exec", "for (const f of files) await tools.exec_command({cmd: `cat ${f}`})", "run", "UNKNOWN"),
        ("exec", "await tools.exec_command({cmd: 'ls ' + folder})", "run", "UNKNOWN"),
        ("update_plan", {"plan": [{"step": "Test", "status": "pending"}]}, "plan", "NONE"),
        ("request_user_input", {"questions": []}, "question", "NONE"),
        ("spawn_agent", {"message": "Look."}, "delegation", "UNKNOWN"),
        ("wait_agent", {"timeout_ms": 9}, "delegation", "ROUTINE"),
        ("task", {"prompt": "Look.", "subagent_type": "explore", "command": "/look"}, "delegation", "UNKNOWN"),
        ("question", {"questions": []}, "question", "NONE"),
        ("plan_exit", {}, "plan", "NONE"),
        ("read", {"filePath": "/r/AGENTS.md"}, "instructions", "NONE"),
        ("codesearch", {"query": "tax"}, "search", "NONE"),
        ("update_topic", {"title": "Tax", "wait_for_previous": True}, "plan", "NONE"),
        ("tracker_create_task", {"title": "Test"}, "plan", "NONE"),
        ("invoke_agent", {"agent_name": "generalist", "prompt": "Look."}, "delegation", "UNKNOWN"),
        ("codebase_investigator", {"objective": "Look."}, "delegation", "UNKNOWN"),
        ("google_web_search", {"query": "tax"}, "search", "NONE"),
        ("save_memory", {"fact": "Tabs."}, "run", "OUTSIDE"),
        ("update_topic", {"topic_id": 4, "title": "Tax"}, "run", "OUTSIDE"),
        ("change_plan", {"plan": ["data", "calls"]}, "run", "OUTSIDE"),
        ("update_budget", {"cents": 1}, "run", "OUTSIDE"),
        ("transfer_to_human_agents", {"summary": "Angry."}, "run", "OUTSIDE"),
        ("get_order_details", {"order_id": 1}, "read", "NONE"),
        ("consultar_pedido", {"id": 1}, "read", "NONE"),
        ("rechnung_abrufen", {"id": 1}, "read", "NONE"),
        ("buscar_y_cancelar", {"id": 1}, "run", "OUTSIDE"),
    ],
)
def test_a_call_has_its_kind_and_effect(tool, arguments, kind, effect):
    action = made(tool, arguments).action
    assert (action.kind, action.effect.name) == (kind, effect)


def test_what_the_user_declares_outranks_an_annotation_and_that_outranks_the_name():
    assert not made("price_basket", {}, read_only=True).action.effect
    assert made("get_token", {}, read_only=False).action.effect
    assert made("price_basket", {}, declared="run", read_only=True).action.effect


RUN, BASH = ("exec_command", {"cmd": "./sync"}), ("bash", {"command": "./sync"})
ORDER = {"order_id": 7, "address": {"state": "CO"}}


@pytest.mark.parametrize(
    ("call", "result", "outcome"),
    [
        (RUN, codex("Error: none found"), "succeeded"),
        (RUN, codex("Permission denied", 1), "failed"),
        (RUN, "Chunk ID: 6f\nWall time: 1 seconds\nProcess running with session ID 7\nOutput:\nok", "pending"),
        (RUN, "Wall time: 0 seconds\nOutput:\nExit code: 1\nWall time: 0.4 seconds\nOutput:\nok", "failed"),
        (RUN, {"output": "ok", "metadata": {"exit_code": 2}}, "failed"),
        (RUN, script(command("ok", 2)), "failed"),
        (RUN, script("Script error:\nboom", ending="failed"), "failed"),
        (RUN, script(ending="running with cell ID 3"), "pending"),
        (RUN, "exec command rejected by user", "denied"),
        (RUN, 'exec_command failed: CreateProcess { message: "Rejected(\\"approval request failed\\")" }', "denied"),
        (("apply_patch", PATCH), script("{}"), "succeeded"),
        (("apply_patch", PATCH), "apply_patch verification failed: Failed to find expected lines", "failed"),
        (("update_plan", {"plan": []}), "unsupported call: update_plan", "failed"),
        (("request_user_input", {}), "request_user_input is unavailable in Default mode", "failed"),
        (("request_user_input_async", {}), '{"accepted":true}', "pending"),
        (("ask_user", {}), "Error handling first", "succeeded"),
        (("ask_user", {}), "User dismissed ask_user dialog without answering.", "denied"),
        (BASH, "The user rejected permission to use this specific tool call with the following feedback: no", "denied"),
        (BASH, "The user has specified a rule which prevents you from using this specific tool call.", "denied"),
        (BASH, "ok\n\n<shell_metadata>\nshell tool terminated command after 9 ms.\n</shell_metadata>", "failed"),
        (BASH, "Tool execution aborted", "failed"),
        (BASH, "psql: connection refused", "failed"),
        (BASH, "mkdir: /etc/a: Permission denied", "failed"),
        (BASH, gemini("failed: 0"), "succeeded"),
        (BASH, gemini("ok", 1), "failed"),
        (BASH, "Command: a\nDirectory: (root)\nOutput: ok\nError: (none)\nExit Code: 3\nSignal: (none)", "failed"),
        (BASH, {"output": "Command moved to background (PID: 28). Output hidden."}, "pending"),
        (BASH, {"error": "[Operation Cancelled] Reason: User denied execution."}, "denied"),
        (("edit", EDIT), "Found multiple matches for oldString.", "failed"),
        (("edit", EDIT), "Refusing replacement because the matched span is much larger than oldString.", "failed"),
        (("replace", EDIT), {"error": "Path not in workspace."}, "failed"),
        (("replace", EDIT), {"error": "Tool execution denied by policy. You are in Plan Mode."}, "denied"),
        (("replace", EDIT), "Successfully modified file: /r/rejected/invalid.py (1 replacements).", "succeeded"),
        (("exit_plan_mode", {}), "Plan rejected. User feedback: keep the old table", "denied"),
        (("task", {"prompt": "Look."}), "I could not find a second caller.", "succeeded"),
        (("mcp__crm__refund", {}), {"content": [{"type": "text", "text": "Too late."}], "isError": True}, "failed"),
        (("get_order", {}), ORDER | {"status": "rejected"}, "succeeded"),
        (("modify_user_address", {}), ORDER, "succeeded"),
        (("modify_pending_order_address", {}), ORDER | {"status": "pending"}, "succeeded"),
        (("issue_refund", {}), ORDER | {"status": "pending"}, "pending"),
        (("reject_claim", {}), {"status": "rejected"}, "succeeded"),
        (("submit_claim", {}), {"status": "rejected"}, "denied"),
        (("refund_order", {}), ORDER | {"refunded": False}, "failed"),
        (("change_address", {}), ORDER | {"success": True, "shipped": False}, "succeeded"),
        (("gutschrift_buchen", {}), {"status": "abgelehnt"}, "unknown"),
        (("aplicar_credito", {}), {"aplicado": False}, "unknown"),
        (("aplicar_credito", {}), {"erro": "saldo insuficiente"}, "failed"),
    ],
)
def test_a_call_has_its_outcome(call, result, outcome):
    assert made(*call, result).outcome == outcome


CAT, READ = ("bash", {"command": "cat tax.py"}), ("read_file", {"file_path": "tax.py"})
WHOLE, START, END = (True, [(1, LINES)]), (1, LINES), (None, LINES)
CUT = "\nIMPORTANT: The file content has been truncated.\nStatus: Showing lines 7-11 of 90 total lines.\n\n"
RULES = "\n\n--- Newly Discovered Project Context ---\nNo tabs.\n--- End Project Context ---"


@pytest.mark.parametrize(
    ("call", "result", "seen"),
    [
        (("exec_command", {"cmd": "sed -n '1,200p' tax.py"}), codex(TEXT), WHOLE),
        (("exec_command", {"cmd": "sed -n '1,5p' tax.py"}), codex(TEXT), (False, [START])),
        (("exec_command", {"cmd": "cat tax.py 2>/dev/null || true"}), codex(TEXT), WHOLE),
        (("exec_command", {"cmd": "sed -i s/19/20/ tax.py && cat tax.py"}), codex(TEXT), WHOLE),
        (("exec_command", {"cmd": "cat tax.py && sed -i s/19/20/ tax.py"}), codex(TEXT), None),
        (("exec_command", {"cmd": "ls && cat tax.py"}), codex(f"tax.py\n{TEXT}"), None),
        (("exec_command", {"cmd": "cat old.py || cat tax.py"}), codex(TEXT), None),
        (("exec_command", {"cmd": "git show HEAD:tax.py"}), codex(TEXT), None),
        (
            ("exec_command", {"cmd": "nl -ba tax.py | sed -n '1,5p;40,44p'"}),
            codex(numbered("{:6}\t{}") + numbered("{:6}\t{}", 40)),
            (False, [START, (40, LINES)]),
        ),
        (
            CAT,
            codex(f"Total output lines: 900\n\n{TEXT}hal\u2026800 tokens truncated\u2026f\n{TEXT}"),
            (False, [START, END]),
        ),
        (("exec", "const r = await tools.exec_command({cmd: 'cat tax.py'}); text(r.output)"), script(TEXT), WHOLE),
        (("exec", "text(await tools.exec_command({cmd: 'cat tax.py'}))"), script(command(TEXT)), WHOLE),
        (("exec", "text(await tools.exec_command({cmd: 'cat tax.py'}))"), script(command("cat: no", 1)), None),
        (("exec", "text((await tools.exec_command({cmd: 'cat tax.py'})).output.slice(9))"), script(TEXT[9:]), None),
        (READ, opencode("End of file - total 5 lines"), WHOLE),
        (READ, opencode("Output capped at 50 KB. Showing lines 1-5. Use offset=6 to continue."), (False, [START])),
        (READ, f"<file>\n{numbered('{:05}| {}')}\n(File has more lines.)\n</file>", (False, [START])),
        (READ, "<path>/r/tax.py</path>\n<type>directory</type>\n<entries>\na\n</entries>", None),
        (READ, "[Old tool result content cleared]", None),
        (CAT, f"...output truncated...\n\nFull output saved to: /t/1\n\nf\n{TEXT}", (False, [END])),
        (CAT, f"f\n{TEXT}\n[Showing lines 80-85 of 85. Full output: /t/1]", (False, [END])),
        (CAT, gemini(TEXT), WHOLE),
        (READ, {"output": TEXT + RULES}, WHOLE),
        (READ, {"output": f"{CUT}--- FILE CONTENT (truncated) ---\n{TEXT}"}, (False, [(7, LINES)])),
        (READ, {"output": f"{TEXT}hal\n... [Tool output truncated to conserve memory.]"}, (False, [START])),
        (READ, {"output": f"<tool_output_masked>\n{TEXT}</tool_output_masked>"}, None),
        (("read_many_files", {"include": ["*.py"]}), f"--- /r/tax.py ---\n\n{TEXT}\n\n--- End of content ---", WHOLE),
        (READ, "id\tname\n1\ta\n2\tb\n", (True, [(1, ["id\tname", "1\ta", "2\tb"])])),
        (("view_image", {"path": "tax.png"}), "attached", None),
    ],
)
def test_a_read_gives_the_files_own_lines_or_none(call, result, seen):
    found = [(each.is_whole, [one[:2] for one in each.stretches]) for each in made(*call, result).seen]
    assert [each for each in found if each[1]] == [seen] * bool(seen)


BOTH = "const all = await Promise.allSettled([tools.exec_command({cmd: 'cat a.py'}),\n"
BOTH += "tools.exec_command({cmd: 'cat b.py'})]); all.forEach(text)"


@pytest.mark.parametrize(
    ("call", "result", "is_divided"),
    [
        ("sed -n 1,5p a.py; sed -n 1,1p b.py", f"{TEXT}B = 1\n", True),
        ("sed -n 1,9p a.py; sed -n 1,9p b.py", f"{TEXT}B = 1\n", False),
        ("cat a.py && printf '\\n== b ==\\n' && cat b.py", f"{TEXT}\n== b ==\nB = 1\n", True),
        ("cat a.py; echo 'RATE = 20'; cat b.py", f"{TEXT}RATE = 20\nB = 1\n", False),
        ("nl -ba a.py; nl -ba b.py", numbered("{:6}\t{}") + "     1\tB = 1\n", True),
        ("cat a.py b.py", f"{TEXT}B = 1\n", False),
        (BOTH, script(*(f'{{"status":"fulfilled","value":{command(each)}}}' for each in (TEXT, "B = 1\n"))), True),
        (BOTH, script(TEXT, "B = 1\n"), False),
    ],
)
def test_several_files_in_one_result_are_divided_only_where_that_is_certain(call, result, is_divided):
    call = made("exec", call, result) if call is BOTH else made("bash", {"command": call}, result)
    found = {each.path: each.stretches[0].lines for each in call.seen}
    assert found == ({"a.py": LINES, "b.py": ["B = 1"]} if is_divided else {}) and call.shows_files


@pytest.mark.parametrize(
    ("call", "result", "is_known"),
    [
        (("bash", {"command": "cat > a.sh <<'EOF'\necho $HOME\nEOF"}), "", True),
        (("bash", {"command": "cat > a.sh <<EOF\necho $HOME\nEOF"}), "", False),
        (("bash", {"command": "cat > a.sh <<'EOF'\necho $HOME\nEOF\n./sync"}), "3 jobs pending", True),
        (
            ("write_file", {"file_path": "a.sh", "content": "echo $HOME\n"}),
            "User modified the `content` to be: b",
            False,
        ),
    ],
)
def test_a_files_new_text_is_known_only_if_it_was_written_as_given(call, result, is_known):
    [change] = made(*call, result).changes
    assert change.path == "a.sh" and (change == Write("a.sh", "echo $HOME\n")) == is_known


def test_a_long_command_is_still_read_if_it_is_long_for_what_it_quotes():
    table = "| a | 'b' | \"c\" |\n" * 9_000
    call = made("bash", {"command": f"cat > t.md <<'EOF'\n{table}EOF\ngit commit -m \"{'Fix it. ' * 900}\""})
    assert call.changes == (Write("t.md", table),) and call.action.program == "git commit"


@pytest.mark.parametrize("unit", ["a@", "$(", "a|", "[", "{a:", "'", "<<a\n", "bash -c ", "tools.exec(", "\ud800"])
def test_a_huge_or_deeply_nested_call_is_read_without_an_error(unit):
    for times in (400, 50_000):
        text = unit * times
        for tool, arguments in (("bash", {"command": text}), ("exec", f"tools.a({text}"), ("edit", f'{{"a":{text}')):
            call = made(tool, arguments, text)
            assert call.identity and call.outcome and not call.stretches


ASKED = "Fix the tax."


@pytest.mark.parametrize(
    ("text", "own"),
    [
        (f"# AGENTS.md instructions for /r\n\n<INSTRUCTIONS>\nNo tabs.\n</INSTRUCTIONS>\n{ASKED}", ASKED),
        (f"# Context from my IDE setup:\n\n## Open tabs:\n- a.py\n\n## My request for Codex:\n{ASKED}", ASKED),
        ("<turn_aborted>\nThe user interrupted.\n</turn_aborted>", ""),
        ("<user_action>\n<action>review</action>\n</user_action>", ""),
        ("Warning: apply_patch was requested via exec_command.", ""),
        (f'Called the Read tool with the following input: {{"filePath":"/r/a"}}\n{opencode("End")}\n{ASKED}', ASKED),
        (opencode("End"), ""),
        ("What did we do so far?", ""),
        ("What did we do so far? Be brief.", "What did we do so far? Be brief."),
        ("The plan at .opencode/plans/1.md has been approved, you can now edit files. Execute the plan", ""),
        (f"<system-reminder>\nThe user sent the following message:\n{ASKED}\n\nPlease address this message.", ASKED),
        (
            f"<system-reminder>\nThe user sent a new message while you were working:\n{ASKED}\n</system-reminder>",
            ASKED,
        ),
        (f"{ASKED}\n--- Content from referenced files ---\nContent from @a.py:\n{TEXT}--- End of content ---", ASKED),
        (f"User hints:\n<user_input>\n{ASKED}\n</user_input>\n\nInternal instruction: adjust.", ASKED),
        ("I ran the following shell command:\n```sh\nls\n```\n\nThis produced the following result:", ""),
        ("System: Potential loop detected. Details: again.", ""),
        (f"<hook_context>Branch: main</hook_context>{ASKED}", ASKED),
    ],
)
def test_what_a_harness_inserts_is_told_from_the_users_own_words(text, own):
    assert own_words(text).text.strip() == own


@pytest.mark.parametrize(
    ("command", "output"),
    [
        ("grep -A 10 'tax\\(' tax.py | head -15", "grep: parentheses not balanced"),
        ("cat tax.py | head -15", "/usr/bin/cat: tax.py: Is a directory"),
        ("sed -n 1,20p tax.py", "sed: couldn't write 1 item to stdout: Broken pipe"),
    ],
)
def test_a_programs_complaint_is_not_taken_for_the_files_text(command, output):
    assert not made("bash", {"command": command}, output).stretches
    assert made("bash", {"command": command}, TEXT).stretches
