"""The package's exceptions and warnings."""


class Error(Exception):
    """A job failed for a reason outside its input, such as a full disk."""

    __module__ = "pintpot"

    kind: str | None = None
    """Such as "invalid_value", "not_found", "context_length_exceeded", "unknown_columns" or "budget_too_small"."""
    option: str | None = None
    """The keyword to change."""
    path: str | None = None
    """The file or folder at fault."""


class InputError(Error, ValueError):
    """A bad argument or file."""

    __module__ = "pintpot"


class ArgumentError(InputError, TypeError):
    """An unknown keyword, or a value of the wrong type."""

    def __init__(self, message: str, option: str | None = None) -> None:
        super().__init__(message)
        self.kind, self.option = "invalid_value", option


class BudgetError(Error):
    """The job cannot fit in the budget that `option` names. It does fit in `minimum_memory_bytes`."""

    __module__ = "pintpot"

    def __init__(self, message: str, minimum_memory_bytes: int = 0) -> None:
        super().__init__(message)
        self.minimum_memory_bytes = minimum_memory_bytes


class Note(UserWarning):
    """A warning from a job that continues."""

    __module__ = "pintpot"
