"""Words a rejection for a person: where its event is, what is wrong with it, what was sent, and what to do.

The lines hold users' data as it came, so whoever prints them passes them through `logs.printable`.
"""

from base64 import b64decode
from collections.abc import Iterable

from stream_blr.events.rejections import WHAT_TO_DO, Rejection

_SHOWN_CHARACTERS = 200
_SHOWN_BYTES = 24


def payload_of(rejection: Rejection) -> str:
    """Give the start of what was sent: as text if it is text, and otherwise in hexadecimal."""
    if rejection.value is None:
        payload = b64decode(rejection.value_base64)
        ellipsis = " …" if len(payload) > _SHOWN_BYTES else ""
        return f"binary {payload[:_SHOWN_BYTES].hex(' ')}{ellipsis}"
    text = rejection.value.rstrip("\r\n")
    ellipsis = "…" if len(text) > _SHOWN_CHARACTERS else ""
    return text[:_SHOWN_CHARACTERS] + ellipsis or "nothing"


def example_lines(rejection: Rejection, where: str) -> list[str]:
    """Describe one rejection, whose event is at `where`."""
    return [f"{where} is rejected ({rejection.reason}): {rejection.message}", f"  sent: {payload_of(rejection)}"]


def advice_lines(reasons: Iterable[str]) -> list[str]:
    """Say what to do about each of these reasons, once. Any other name is passed over."""
    return [f"what to do about {name}: {WHAT_TO_DO[name]}" for name in dict.fromkeys(reasons) if name in WHAT_TO_DO]
