"""Text that agent harnesses put into a user's message. It is not the user's words."""

from __future__ import annotations

import re
from typing import NamedTuple

REMINDER = "system-reminder"
# These hold for the rest of a conversation. The others tell of something that has just happened.
_STANDING_TAGS = "user_instructions|skill|environment_context|session_context|state_snapshot"
_PASSING_TAGS = (
    r"ide_\w{1,30}|environment_details|local-command-\w{1,30}|bash-(?:input|stdout|stderr)|command-(?:name|message)"
    r"|task-notification|subagent_notification|turn_aborted|user_shell_command|user-prompt-submit-hook"
)
_OPENING = re.compile(rf"<({REMINDER}|({_STANDING_TAGS})|{_PASSING_TAGS})(?: [^<>\n]{{1,300}})?>")
# A text that begins so is the harness's from start to end.
_STANDING_TEXT = re.compile(
    r"# AGENTS\.md instructions|Base directory for this skill:|This is the Gemini CLI\. We are setting up"
    r"|This session is being continued from a previous conversation|Another language model started to solve this"
    r"|The conversation history before this point was compacted"
)
_PASSING_TEXT = re.compile(
    r"Caveat: The messages below were generated|Stop hook feedback:|Called the \w{1,30} tool with the following input"
    r"|System: Please continue\.|Continue if you have next steps|<bash-input>"
)
_INTERRUPTION = re.compile(r"\[Request interrupted[^\]\n]{0,60}\]")
_NO_ARGUMENTS = "<command-args></command-args>"


class Inserted(NamedTuple):
    tag: str
    """Empty where the text has none."""
    text: str
    is_standing: bool


class OwnWords(NamedTuple):
    text: str
    inserted: list[Inserted]

    @property
    def tags(self) -> list[str]:
        return list(dict.fromkeys(each.tag or "notice" for each in self.inserted))


def own_words(text: str) -> OwnWords:
    """Split a text of the user's turn into their own words and what a harness inserted."""
    if (standing := _STANDING_TEXT.match(text)) or _PASSING_TEXT.match(text):
        return OwnWords("", [Inserted("", text, bool(standing))])
    kept, inserted, at = [], list[Inserted](), 0
    if notice := _INTERRUPTION.match(text):
        inserted, at = [Inserted("", notice[0], False)], notice.end()
    while (block := _OPENING.search(text, at)) and (end := text.find(f"</{block[1]}>", block.end())) >= 0:
        kept.append(text[at : block.start()])
        at = end + len(f"</{block[1]}>")
        inserted.append(Inserted(block[1], text[block.start() : at], bool(block[2])))
    own = "\n".join([*kept, text[at:]])
    return OwnWords(own.replace(_NO_ARGUMENTS, "") if inserted else own, inserted)
