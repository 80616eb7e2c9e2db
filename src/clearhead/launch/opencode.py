"""Point opencode at the proxy, with a plugin.

opencode has over a hundred providers, and takes their URLs from a catalogue, its settings and its logins. Only the
request itself tells where it was going, so the plugin turns each one aside as it leaves.
"""

from __future__ import annotations

import json

from clearhead.launch.command import Command, bypass, is_on, parsed

_CONFIG = "OPENCODE_CONFIG_CONTENT"
_PLUGIN = """\
const direct = globalThis.fetch

// Only a call to a model names its session.
globalThis.fetch = Object.assign((input, init) => {
  const headers = new Headers(init?.headers ?? input.headers)
  const url = String(input.url ?? input)
  if (!(headers.has("x-opencode-session-id") || headers.has("x-session-id")) || url.startsWith(PROXY)) {
    return direct(input, init)
  }
  const through = `${PROXY}/${url.replace("://", "/")}`
  return direct(input instanceof Request ? new Request(through, input) : through, init)
}, direct)

export const Clearhead = async () => ({})
"""


def set_up(command: Command) -> None:
    if command.flag("--pure") or is_on(command.variables.get("OPENCODE_PURE")):
        raise bypass("with --pure or OPENCODE_PURE, opencode loads no plugin", "leave that out")
    if command.flag("--attach") or command.arguments[:1] == ["attach"]:
        raise bypass("opencode would attach to another server", "launch that one: clearhead launch opencode -- serve")
    plugin = command.folder / "clearhead.js"
    plugin.write_text(f"const PROXY = {json.dumps(f'{command.proxy}/{command.token}')}\n{_PLUGIN}")
    config = parsed(command.variables.get(_CONFIG, ""), _CONFIG)
    command.variables[_CONFIG] = json.dumps(config | {"plugin": [*config.get("plugin", []), plugin.as_uri()]})
    command.share_network(command.variables)
