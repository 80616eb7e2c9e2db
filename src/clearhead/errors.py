"""Every error that Clearhead raises on purpose."""


class ClearheadError(Exception):
    """The base of all our errors. The message names the cause and what to change."""


class SettingsError(ClearheadError):
    """A setting is unknown or has a wrong value."""


class RequestError(ClearheadError):
    """A request is malformed, or past a limit of size or nesting."""


class BudgetError(ClearheadError):
    """The part of a request that cannot shrink is larger than the budget."""


class StoreError(ClearheadError):
    """The store cannot be read or written, or does not hold what was asked for."""


class Stopped(ClearheadError):
    """A limit or the loop guard has stopped the run. The message is the handoff."""

    def __init__(self, handoff: str) -> None:
        super().__init__(handoff)
        self.handoff = handoff


class TranscriptError(ClearheadError):
    """A file is not a transcript that we can read."""
