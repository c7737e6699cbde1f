"""Tables of a spec, checked so that every mistake is reported with its key."""

import dataclasses
import difflib
import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar, get_type_hints

import pydantic

from scatterscope.core.errors import InputError


class Section(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(
        strict=True, extra="forbid", allow_inf_nan=False, frozen=True
    )

    def given(self, *without: str) -> dict[str, Any]:
        """The values that are set, but for those named."""
        return self.model_dump(exclude=set(without), exclude_none=True)


S = TypeVar("S", bound=Section)


def with_fields_of(base: type[S], *sources: type, without: Iterable[str] = ()) -> type[S]:
    """`base`, and an optional key for each field of the dataclasses or typed dicts `sources`."""
    skipped = {*without, *base.model_fields}
    fields: dict[str, Any] = {
        name: (kind | None, None)
        for source in sources
        for name, kind in get_type_hints(source).items()
        if name not in skipped and not dataclasses.is_dataclass(kind)
    }
    return pydantic.create_model(base.__name__, __base__=base, **fields)


def unknown_key(key: str, known: Iterable[str]) -> InputError:
    prefix, dot, name = key.rpartition(".")
    names = sorted(known)
    nearest = difflib.get_close_matches(name, names, 1)
    hint = f"Did you mean {prefix}{dot}{nearest[0]}?" if nearest else f"Use {', '.join(names)}."
    return InputError(f"{key} is not a known key. {hint}")


def read(model: type[S], values: object, key: str = "") -> S:
    """Check the table `values`, which stands under `key`."""
    prefix = f"{key}." if key else ""
    if not isinstance(values, Mapping):
        raise InputError(f"{key} must be a table, but is {values!r}. Put its keys under [{key}].")
    for name in values:
        if name not in model.model_fields:
            raise unknown_key(prefix + name, model.model_fields)
    try:
        # As JSON, strict checking takes a list for a tuple, but never text for a number.
        return model.model_validate_json(json.dumps(values, default=str))
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0])
        if name not in values:
            raise InputError(f"{prefix}{name} is missing. Add it.") from error
        value, cause = values[name], problem["msg"].replace("Input should", "it should")
        hint = ""
        if problem["type"] == "literal_error":
            choices = problem["ctx"]["expected"].split("'")[1::2]
            nearest = difflib.get_close_matches(str(value), choices, 1)
            hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
        elif isinstance(value, list) and len(problem["loc"]) == 1:
            hint = " To try several values, list them under [sweep]."
        elif isinstance(value, str) and problem["type"].endswith("_type"):
            hint = " Write numbers, true and false without quotes."
        raise InputError(f"{prefix}{name} is {value!r}, but {cause}.{hint}") from error


@contextmanager
def blaming(key: str, values: Iterable[str] = ()) -> Iterator[None]:
    """Put `key` before the message of bad input, with the one of `values` that it starts with."""
    try:
        yield
    except InputError as error:
        text = str(error).lstrip("-").replace("_", " ")
        named = [name for name in values if text.startswith(name.replace("_", " "))]
        raise InputError(f"{'.'.join([key, *sorted(named, key=len)[-1:]])}: {error}") from error
