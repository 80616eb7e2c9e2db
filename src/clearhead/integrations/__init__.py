"""Clearhead inside other libraries. Each module imports its library only when it is used."""

from importlib.util import find_spec

from clearhead.errors import SettingsError


def require(extra: str) -> None:
    """Raise `SettingsError` unless an extra is installed. It must be named after its library."""
    if find_spec(extra) is None:
        raise SettingsError(f'this needs the extra {extra}: in a clone of Clearhead, pip install ".[{extra}]"')
