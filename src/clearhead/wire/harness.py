"""Tell a user's own words from the text that agent harnesses put into their message."""

from __future__ import annotations

import re
from typing import NamedTuple

REMINDER = "system-reminder"
ASKS_FOR_A_SUMMARY = "What did we do so far?"
"""After it has compacted, opencode begins the history so, and has its summary stand as the model's reply."""
AIDERS_FILES = (
    "I have *added these files to the chat*",
    "These files have been *added these files to the chat*",
    "Here are some READ ONLY files, provided",
)
"""Aider begins so the messages that hold the user's files. Its model has no other way to read them."""

# These hold for the rest of a conversation. The others tell of something that has just happened.
_STANDING_TAGS = "user_instructions|skill|environment_context|session_context|state_snapshot|conversation-checkpoint"
_PASSING_TAGS = (
    r"ide_\w{1,30}|environment_details|local-command-\w{1,30}|bash-(?:input|stdout|stderr)|command-(?:name|message)"
    r"|task-notification|\w{1,30}_notification|turn_aborted|user_shell_command|user-prompt-submit-hook"
    r"|hook_(?:context|prompt)|user_action|codex_internal_context|recommended_plugins|image_resize_notice"
)
_OPENING = re.compile(rf"<({REMINDER}|({_STANDING_TAGS})|{_PASSING_TAGS})(?: [^<>\n]{{1,300}})?>")
# A text that begins so is the harness's up to the words given, if it has them, and else to its end. A gateway may join
# it to the user's own.
_STANDING_TEXTS = {
    "# AGENTS.md instructions": "</INSTRUCTIONS>",
    "Base directory for this skill:": "",
    "This is the Gemini CLI. We are setting up": "",
    "This session is being continued from a previous conversation": "",
    "Another language model started to solve this": "",
    "The conversation history before this point was compacted": "",
}
_PASSING_TEXTS = {
    "Caveat: The messages below were generated": "",
    "Stop hook feedback:": "",
    "<bash-input>": "",
    "[Request interrupted": "]",
    # Codex
    "# Context from my IDE setup:": "## My request for Codex:",
    "Warning: apply_patch was requested via": "",
    "Warning: The maximum number of unified exec": "",
    # opencode
    "Called the Read tool with the following input:": "}",
    "<path>/": "\n</content>",
    "<file>\n00001|": "\n</file>",
    '<task id="ses_': "\n</task>",
    "Continue if you have next steps": "",
    "The previous request exceeded the provider's size limit": "",
    "The following tool was executed by the user": "",
    "Summarize the task tool output above": "",
    "Use the above message and context to generate a prompt": "",
    "Attached media from tool result:": "",
    # Gemini CLI
    "System: Please continue.": "",
    "System: Potential loop detected.": "",
    "Background execution update:\n": "",
    "I ran the following shell command:\n```sh": "",
    "Here is the user's editor context": "\n```\n",
    "Here is a summary of changes in the user's editor context": "\n```\n",
    "--- Content from referenced files ---": "--- End of content ---",
    "Content from @": "",
    "--- End of content ---": "",
    # Aider
    **dict.fromkeys(AIDERS_FILES, ""),
}
_ENDS = _STANDING_TEXTS | _PASSING_TEXTS
_START = re.compile(rf"\s{{0,4}}({'|'.join(map(re.escape, _ENDS))})")
_APPROVAL = re.compile(r"The plan at \S{1,500} has been approved, you can now edit files\. Execute the plan")
_REFERENCED_FILES = "\n--- Content from referenced files ---"
# The user's words, typed while the agent was at work, in the harness's wrapping.
_STEERING = re.compile(
    rf"<{REMINDER}>\nThe user sent the following message:\n(.*)\n\nPlease address this message"
    rf"|<{REMINDER}>\nThe user sent a new message while you were working:\n(.*)\n</{REMINDER}>"
    r"|User (?:hints|steering update):\n<user_input>\n(.*)\n</user_input>",
    re.S,
)
_NO_ARGUMENTS = "<command-args></command-args>"


class Inserted(NamedTuple):
    """A text that a harness inserted. A standing one holds for the rest of the conversation."""

    tag: str
    """Empty where the text has none."""
    text: str
    is_standing: bool


class OwnWords(NamedTuple):
    """A text of the user's turn, split into their own words and what was inserted."""

    text: str
    inserted: list[Inserted]

    @property
    def tags(self) -> list[str]:
        return list(dict.fromkeys(each.tag or "notice" for each in self.inserted))


def own_words(text: str) -> OwnWords:
    """Split a text of the user's turn into their own words and what a harness inserted."""
    if text == ASKS_FOR_A_SUMMARY or _APPROVAL.fullmatch(text):
        return OwnWords("", [Inserted("", text, False)])
    if steering := _STEERING.match(text):
        return OwnWords(steering[1] or steering[2] or steering[3] or "", [])
    kept = []
    inserted: list[Inserted] = []
    at = 0
    while start := _START.match(text, at):
        closing = _ENDS[start[1]]
        end = text.find(closing, start.end()) if closing else -1
        at = end + len(closing) if end >= 0 else len(text)
        inserted.append(Inserted("", text[start.start(1) : at], start[1] in _STANDING_TEXTS))
    stop = found if (found := text.find(_REFERENCED_FILES, at)) >= 0 else len(text)
    while (block := _OPENING.search(text, at, stop)) and (end := text.find(f"</{block[1]}>", block.end(), stop)) >= 0:
        kept.append(text[at : block.start()])
        at = end + len(f"</{block[1]}>")
        inserted.append(Inserted(block[1], text[block.start() : at], bool(block[2])))
    inserted += [Inserted("", text[stop + 1 :], False)] * (stop < len(text))
    own = "\n".join([*kept, text[at:stop]])
    return OwnWords(own.replace(_NO_ARGUMENTS, "") if inserted else own, inserted)
