"""Moved to `clearhead.beliefs.calls`."""

from clearhead.beliefs.calls import has_failed, is_record, subject

__all__ = ["has_failed", "is_record", "subject"]
