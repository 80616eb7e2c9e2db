"""pydantic-ai: `python pydantic_ai_agent.py BASE_URL KEY MODEL TASK`, in the folder whose files it may read."""

import sys
from pathlib import Path

from openai import AsyncOpenAI
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

import clearhead


def read_file(name: str) -> str:
    """Read a file of the working folder."""
    return Path(Path(name).name).read_text()


if len(sys.argv) != 5:
    sys.exit(__doc__)
url, key, model, task = sys.argv[1:]
client = clearhead.wrap(AsyncOpenAI(base_url=url, api_key=key))
agent = Agent(OpenAIChatModel(model, provider=OpenAIProvider(openai_client=client)), tools=[read_file])
print(agent.run_sync(task).output)
