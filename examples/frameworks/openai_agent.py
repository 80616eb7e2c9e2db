"""OpenAI Agents SDK: `python openai_agent.py BASE_URL KEY MODEL TASK`, in the folder whose files it may read."""

import sys
from pathlib import Path

from agents import Agent, OpenAIResponsesModel, RunConfig, Runner, function_tool
from openai import AsyncOpenAI

import clearhead


@function_tool
def read_file(name: str) -> str:
    """Read a file of the working folder."""
    return Path(Path(name).name).read_text()


if len(sys.argv) != 5:
    sys.exit(__doc__)
url, key, model, task = sys.argv[1:]
client = clearhead.wrap(AsyncOpenAI(base_url=url, api_key=key))
agent = Agent("Reader", model=OpenAIResponsesModel(model, client), tools=[read_file])
print(Runner.run_sync(agent, task, max_turns=50, run_config=RunConfig(tracing_disabled=True)).final_output)
