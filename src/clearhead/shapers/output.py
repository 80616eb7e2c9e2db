"""What a shaper is given."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from clearhead.lazy import lazy
from clearhead.prompts import RecallAddress
from clearhead.text import lines_of, strings_in, without_colour

_SAMPLE_LINES = 150
_GOLDEN_RATIO = (1 + 5**0.5) / 2


@dataclass(frozen=True)
class Output:
    """A tool's result that is above its cap."""

    text: str
    cap: int
    """The most tokens that the shaped text may have."""
    source: RecallAddress
    tool: str = ""
    arguments: Mapping[str, object] = field(default_factory=dict)
    question: str = ""
    """The user's latest request."""
    intent: str = ""
    """What the agent said as it made the call."""
    fields: tuple[str, ...] = ()
    is_file: bool = False
    """Whether the call was made to read a file."""
    programs: frozenset[str] = frozenset()
    """The names of the programs that a command ran, or else the words of the tool's name."""

    @lazy
    def lines(self) -> list[str]:
        return lines_of(self.text)

    @lazy
    def command(self) -> str:
        return " ".join(strings_in(dict(self.arguments)))[:1000]

    @lazy
    def sample(self) -> list[str]:
        """Lines from all over the text, to tell its kind by. Even steps would see one line of a repeating block."""
        step = max(1, len(self.lines) // _SAMPLE_LINES)
        starts = enumerate(range(0, len(self.lines) - step + 1, step))
        spread = [self.lines[start + int(turn * _GOLDEN_RATIO % 1 * step)] for turn, start in starts]
        return [without_colour(line[:500]).rstrip() for line in spread if line.strip()]

    def mostly(self, test: Callable[[str], object], share: float = 0.6) -> bool:
        return len(self.sample) >= 3 and sum(1 for line in self.sample if test(line)) >= share * len(self.sample)


Shaper = Callable[[Output], "str | None"]
"""Returns the text to send, or None for an output that is not of its kind."""
