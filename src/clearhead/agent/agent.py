"""`Agent`: check what the user gives, and open all that one run needs."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import secrets
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import msgspec

from clearhead import own_tools, prices
from clearhead.agent.background import BackgroundLoop
from clearhead.agent.endpoint import Function, FunctionEndpoint, HttpEndpoint, check_function, checked_url
from clearhead.agent.resources import Approve, RunResources
from clearhead.agent.results import Progress, Result
from clearhead.agent.run import DELEGATE, Run
from clearhead.agent.tools import Tool, mcp_tools, schema_of, tool
from clearhead.context import Context
from clearhead.errors import RequestError, SettingsError
from clearhead.hosting import answering, store_from
from clearhead.journal.store import Store
from clearhead.prompts import agent as prompts
from clearhead.settings import Limits, Settings
from clearhead.wire.formats import DEFAULT, FORMATS
from clearhead.wire.plain import plain

DEFAULT_LIMITS = {"steps": 100, "tokens": 3_000_000, "dollars": 5.0}


class Agent:
    """Runs a task to an answer or a handoff. Other keywords are settings. See `docs/reference/agent.md`."""

    def __init__(
        self,
        model: str,
        endpoint: str | Function,
        *,
        api_key: str = "",
        wire: str | None = None,
        tools: Sequence[Callable[..., object] | Tool] = (),
        mcp: Sequence[object] = (),
        instructions: str = prompts.INSTRUCTIONS,
        output: object = None,
        delegate: bool = False,
        approve: Approve | None = None,
        watch: Callable[[Progress], object] | None = None,
        retries: int = 4,
        reply_tokens: int | None = None,
        parameters: Mapping[str, Any] | None = None,
        tool_settings: Mapping[str, Any] | None = None,
        store: str | os.PathLike[str] | Store | None = None,
        **settings: Any,
    ) -> None:
        if not (isinstance(model, str) and model and (isinstance(endpoint, str) or callable(endpoint))):
            raise SettingsError("an Agent takes a model's name, and then a base URL or a function")
        if not all(isinstance(each, list | tuple) for each in (tools, mcp)):
            raise SettingsError("tools and mcp are lists. The settings for each tool go in tool_settings")
        if "id" in settings or {"stream", "tools"} & {*(parameters or ())}:
            raise SettingsError("give the id to run, and leave stream and tools out of parameters")
        if isinstance(endpoint, str):
            checked_url(endpoint, api_key)
        else:
            check_function(endpoint)
        self._store = store_from(store)
        self._is_lent = self._store is store
        try:
            chosen, options = answering(settings | {"store": self._store, "wire": wire, "tools": tool_settings})
            self._tools = [each if isinstance(each, Tool) else tool(each) for each in tools]
            if delegate:
                self._tools.append(DELEGATE)
            if output is not None:
                schema_of(output, "output")
        except BaseException:
            self.close()
            raise
        self._settings, self._wire = chosen, FORMATS[chosen.wire or DEFAULT.name]
        self.limits = _limits(chosen, settings, model)
        """Those in force, with the defaults."""
        self._options = options | {"wire": self._wire.name, "limits": msgspec.structs.asdict(self.limits)}
        self._request = self._wire.blank(model, reply_tokens) | plain(parameters or {})
        self._endpoint = endpoint
        self._key = api_key
        self._servers = mcp
        self._instructions = instructions
        self._output = output
        self._retries = retries
        self._approve, self._watch = approve, watch

    def run(self, task: str, *, id: str | None = None) -> Result:
        """Start a conversation. If the store has one with this id, it goes on with the task as its next message."""
        if not (isinstance(task, str) and task.strip()):
            raise RequestError("the task must be text that is not empty")
        with self._opened(f"run-{secrets.token_hex(4)}" if id is None else id) as run:
            run.restore()
            return run.finish(task)

    def resume(self, id: str) -> Result:
        """Go on after a stop, an interruption or a crash. A run that has ended gives its answer again."""
        with self._opened(id) as run:
            if not run.restore():
                raise RequestError(f"the store has no run {id!r} to resume")
            return run.finish()

    def close(self) -> None:
        """Release the store, unless it was given open."""
        if not self._is_lent:
            self._store.close()

    def __enter__(self) -> Agent:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextlib.contextmanager
    def _opened(self, id: str) -> Iterator[Run]:
        """Open the endpoint and the MCP servers for one run, and close them after it."""
        with contextlib.ExitStack() as stack:
            background = stack.enter_context(contextlib.closing(BackgroundLoop()))
            endpoint: FunctionEndpoint | HttpEndpoint = (
                HttpEndpoint(self._endpoint, self._key, self._wire, background)
                if isinstance(self._endpoint, str)
                else FunctionEndpoint(self._endpoint, self._wire, background)
            )
            stack.callback(endpoint.close)
            tools = list(self._tools)
            for server in self._servers:
                served = stack.enter_context(mcp_tools(server, background))
                tools += [dataclasses.replace(each, ask=bool(self._approve) and not each.read_only) for each in served]
            stack.callback(background.is_over.set)
            resources = RunResources(
                id,
                self._wire,
                self._request,
                self._instructions,
                endpoint,
                background,
                self._store,
                self._retries,
                self._approve,
                self._watch,
            )
            options: dict[str, Any] = self._options | {"id": id, "tools": self._tool_settings(tools)}
            yield Run(resources, lambda fitted: Context(**options | fitted), _by_name(tools), self._output)

    def _tool_settings(self, tools: Sequence[Tool]) -> dict[str, Any]:
        """Return the settings for each tool.

        One that asks for approval is also made sensitive, so its calls can be held.
        """
        rules = self._settings
        asked = {
            each.name: msgspec.structs.replace(rules.for_tool(each.name), sensitive=True) for each in tools if each.ask
        }
        table: dict[str, Any] = msgspec.to_builtins(rules.tools | asked)
        return table


def _limits(chosen: Settings, settings: Mapping[str, Any], model: str) -> Limits:
    """Return the limits with their defaults.

    A default is lifted by passing None for it. Money can be counted only if every model has a price.
    """
    given = settings.get("limits")
    defaults: dict[str, Any] = {
        key: value
        for key, value in DEFAULT_LIMITS.items()
        if getattr(chosen.limits, key) is None and not (isinstance(given, Mapping) and key in given)
    }
    summarisers = [chosen.summariser.model] if _has_own_summariser(chosen, settings.get("summariser")) else []
    if not all(map(prices.is_priced, [model, *summarisers])):
        defaults.pop("dollars", None)
    return msgspec.structs.replace(chosen.limits, **defaults, stop=True)


def _has_own_summariser(chosen: Settings, given: object) -> bool:
    return bool(chosen.summariser.url or callable(given) or (isinstance(given, Mapping) and given.get("function")))


def _by_name(tools: Sequence[Tool]) -> dict[str, Tool]:
    """Return the tools by name. Raises `SettingsError` if a name is taken twice."""
    names = Counter(each.name for each in tools)
    if ours := [name for name in names if name in own_tools.NAMES]:
        raise SettingsError(
            f"the agent has Clearhead's own {ours[0]} already: leave out the tool or server with that name"
        )
    if twice := [name for name, times in names.items() if times > 1]:
        raise SettingsError(
            f"two tools are named {twice[0]}: leave one out, or rename it with tool(function, name=...)"
        )
    return {each.name: each for each in tools}
