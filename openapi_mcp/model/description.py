"""A description as data: text from the spec or config, and notes that this package generates."""

from msgspec import Struct

# A generated sentence: its "code", and the values for that code's template in mapper/descriptions.py.
type Note = dict[str, str]


class DescriptionParts(Struct, frozen=True, kw_only=True):
    """The inputs of a tool's description. None of them depends on the wording of a note."""

    text: str = ""  # from the spec or config; only a prefix if it far exceeds `max_chars`
    max_chars: int = 0  # the limit on `text`, or 0 for no limit
    deprecated: bool = False
    argument_notes: tuple[Note, ...] = ()
    response_note: Note | None = None
