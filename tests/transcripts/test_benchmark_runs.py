"""The trajectories that benchmarks publish, in miniature."""

import json

from support.logs import read


def test_mini_swe_agent_without_tool_calls_sets_user_results():
    turns = [("user", "Go."), ("assistant", "```bash\nls\n```"), ("user", "a.py"), ("assistant", "Done."), ("exit", "")]
    messages = [{"role": role, "content": content, "extra": {"cost": 1}} for role, content in turns]
    transcript, exchanges = read({"trajectory_format": "mini-swe-agent-1", "messages": messages})
    assert transcript.user_results and exchanges[1].request["messages"][2] == {"role": "user", "content": "a.py"}


def test_swe_agent_pairs_results_and_finds_its_model():
    call = {"id": "a", "type": "function", "function": {"name": "bash", "arguments": "{}"}}
    history = [
        {"role": "user", "content": "Go."},
        {"role": "assistant", "content": "", "thought": "Hm.", "tool_calls": [call]},
        {"role": "tool", "content": "a.py", "tool_call_ids": ["a"]},
        {"role": "assistant", "content": "Done."},
    ]
    config = json.dumps({"agent": {"model": {"name": "gpt-4o"}}})
    transcript, _ = read({"trajectory": [], "history": history, "replay_config": config})
    assert (transcript.format, transcript.model, transcript.steps, transcript.user_results) == (
        "SWE-agent",
        "gpt-4o",
        2,
        False,
    )


def test_atif_gives_each_call_its_own_result():
    calls = [{"tool_call_id": id, "function_name": "bash", "arguments": {"command": id}} for id in "ab"]
    results = [{"source_call_id": id, "content": f"ran {id}"} for id in "ba"]
    steps = [
        {"source": "user", "message": "Go."},
        {"source": "agent", "message": "", "tool_calls": calls, "observation": {"results": results}},
        {"source": "agent", "message": "Done."},
    ]
    _, exchanges = read({"schema_version": "ATIF-v1.4", "agent": {"model_name": "gpt-4o"}, "steps": steps})
    answers = [(message["tool_call_id"], message["content"]) for message in exchanges[1].request["messages"][2:]]
    assert answers == [("a", "ran a"), ("b", "ran b")]
