"""Arguments that are one of a few words."""

from collections.abc import Mapping

from ferry._errors import InvalidArgumentError


def choose(choices: Mapping[str, int], name: str, what: str) -> int:
    """The number for a name that a person has typed."""
    number = choices.get(name.strip().lower()) if isinstance(name, str) else None
    if number is None:
        raise InvalidArgumentError(f"{what} must be one of {', '.join(choices)}, not {name!r}")
    return number
