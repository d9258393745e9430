"""The names of headers, which records that are read and records that are written share."""


class BinaryName(str):
    """A header's name that is not UTF-8. Its text has U+FFFD for the faulty bytes, and `raw` is what is published."""

    raw: bytes
    """The name as it was written."""

    def __new__(cls, raw: bytes) -> "BinaryName":
        name = super().__new__(cls, raw.decode(errors="replace"))
        name.raw = raw
        return name

    def __reduce__(self) -> tuple[type["BinaryName"], tuple[bytes]]:
        """Without this, `pickle` and `copy` would pass the text to `__new__`."""
        return BinaryName, (self.raw,)
