"""Exception types. Every message is one actionable line."""

__all__ = ["Conflict", "InputError", "JobError", "NotFound", "ScenemillError", "TransientError"]


class ScenemillError(Exception):
    exit_code = 1


class InputError(ScenemillError):
    """The user's input is invalid. The message names the file, the value and the remedy."""

    exit_code = 2


class JobError(ScenemillError):
    """The input is valid, but the job failed."""


class NotFound(InputError):
    """The named resource does not exist, or belongs to another team."""


class Conflict(InputError):
    """The request is valid, but the resource's current state does not allow it."""


class TransientError(JobError):
    """A failure after which a retry may succeed."""
