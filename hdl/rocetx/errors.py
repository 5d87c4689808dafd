"""Errors that a user can act on. Their text names the cause and the cure."""

__all__ = ["CheckFailed", "ConfigError", "RocetxError"]


class RocetxError(Exception):
    """A bad call, unreadable input or a missing tool."""

    exit_status = 2


class CheckFailed(RocetxError):
    """The thing that was checked is at fault."""

    exit_status = 1


class ConfigError(RocetxError):
    """A configuration that cannot be used."""
