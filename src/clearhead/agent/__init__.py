"""A small agent loop on `Context`. `docs/reference/agent.md` describes it."""

from clearhead.agent.agent import Agent
from clearhead.agent.results import Progress, Result, Usage
from clearhead.agent.tools import tool
from clearhead.agent.workspace import Workspace

__all__ = ["Agent", "Progress", "Result", "Usage", "Workspace", "tool"]
