"""What a user must know about a result."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    """A stable snake_case `code`, and a message with the count, the consequence and the remedy."""

    code: str
    message: str
