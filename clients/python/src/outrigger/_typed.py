"""Reads a value as a type of the application's, with pydantic, which is imported only then."""

from collections.abc import Callable
from decimal import Decimal
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from . import _json
from ._errors import Fatal, Reject

if TYPE_CHECKING:
    from pydantic_core import ErrorDetails

_FAULTS_SHOWN = 3


def parse(data: bytes, kind: Any) -> Any:
    try:
        read = _cached_reader(kind)
    except TypeError:
        # A type with a list among its annotations has no hash.
        read = _reader(kind)
    return read(data)


def _reader(kind: Any) -> Callable[[bytes], Any]:
    """A fault that is not the record's is Fatal, since rejects would move the whole topic into the dead letters."""
    try:
        import pydantic

        adapter_of = pydantic.TypeAdapter
    except (ImportError, AttributeError) as error:
        raise Fatal("record.json(TYPE) needs pydantic 2: install it, or this library's extra `pydantic`") from error
    unusable = f"pydantic cannot read values as {kind!r}"
    try:
        adapter = adapter_of(kind)
    except Exception as error:
        raise Fatal(f"{unusable}: {error}") from error
    name = kind.__name__ if isinstance(kind, type) else "its type"

    def read_exactly(document: Any) -> Any:
        """Pydantic reads every decimal through a float, even for a Decimal field.

        So a value that is known to fit is read again, in the lax mode that also takes JSON's strings and lists.
        """
        try:
            return adapter.validate_python(document, strict=False)
        except pydantic.ValidationError as error:
            # A JsonValue has floats, and takes no Decimal.
            refused = {id(fault["input"]) for fault in error.errors() if fault["type"] == "invalid-json-value"}
        return adapter.validate_python(_with_floats(document, refused), strict=False)

    def read(data: bytes) -> Any:
        try:
            value = adapter.validate_json(data, strict=True)
            return read_exactly(_json.parse(data)) if _json.has_exact_decimals(data) else value
        except pydantic.PydanticUserError as error:
            raise Fatal(f"{unusable}: {error}") from error
        except pydantic.ValidationError as error:
            faults = error.errors(include_url=False)
        # Outside the `except`, so that it does not carry pydantic's error, which quotes the value.
        more = f"; and {len(faults) - _FAULTS_SHOWN} more" if len(faults) > _FAULTS_SHOWN else ""
        raise Reject(f"the value does not fit {name}: {'; '.join(map(_describe, faults[:_FAULTS_SHOWN]))}{more}")

    return read


_cached_reader = lru_cache(maxsize=256)(_reader)


def _with_floats(value: Any, ids: set[int]) -> Any:
    if isinstance(value, dict):
        return {name: _with_floats(each, ids) for name, each in value.items()}
    if isinstance(value, list):
        return [_with_floats(each, ids) for each in value]
    return float(value) if isinstance(value, Decimal) and id(value) in ids else value


def _describe(fault: "ErrorDetails") -> str:
    # Pydantic's own message for this one has the tag in it.
    message = "The tag is none of those expected" if fault["type"] == "union_tag_invalid" else fault["msg"]
    return f"{'.'.join(map(str, fault['loc']))}: {message}" if fault["loc"] else message
