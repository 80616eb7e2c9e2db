"""LangChain: `python langchain_agent.py BASE_URL KEY MODEL TASK`, in the folder whose files it may read."""

import sys
from pathlib import Path

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI

from clearhead.integrations.langchain import ClearheadMiddleware


def read_file(name: str) -> str:
    """Read a file of the working folder."""
    return Path(Path(name).name).read_text()


if len(sys.argv) != 5:
    sys.exit(__doc__)
url, key, model, task = sys.argv[1:]
agent = create_agent(
    ChatOpenAI(model=model, base_url=url, api_key=key), [read_file], middleware=[ClearheadMiddleware()]
)
print(agent.invoke({"messages": [task]})["messages"][-1].text)
