"""What each tool call was: its kind, its files, whether it may have changed something, and how it ended.

Every other part asks here. The answer goes by what the user declared, then MCP annotations, then the shape of the call.
In doubt, a call may have changed something, and its outcome is unknown.
"""

from clearhead.toolcalls.action import Effect
from clearhead.toolcalls.call import PlacedCall, ToolCall, call_behind, calls_in, read_call
from clearhead.toolcalls.wording import describe, ending, subject

__all__ = ["Effect", "PlacedCall", "ToolCall", "call_behind", "calls_in", "describe", "ending", "read_call", "subject"]
