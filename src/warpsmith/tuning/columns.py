"""How the text of a cell, or of an option, becomes a shape's value. A ValueError reads on from the column's name."""

import re
from collections.abc import Callable
from dataclasses import MISSING, field
from typing import Any

from ..dtypes import dtype
from ..formats import FORMATS


def column(parse: Callable[[str], Any], default: Any = MISSING) -> Any:
    return field(default=default, metadata={"parse": parse})


def size(text: str) -> int:
    """A spreadsheet may add decimals or group the thousands. "4.000" could be either, and is refused."""
    if re.fullmatch(r"[1-9][0-9]{0,2}[.,]000", text):
        raise ValueError(f"is {text!r}, which may be {text[:-4]} or {text[:-4]}000; write it in plain digits")
    if re.fullmatch(r"[1-9][0-9]{0,2}([.,' _])[0-9]{3}(\1[0-9]{3})*", text):
        digits = re.sub(r"[^0-9]", "", text)
    else:
        digits = re.sub(r"[.,]0+$", "", text)
    if not (re.fullmatch(r"[0-9]{1,10}", digits) and 0 < int(digits) < 2**31):
        raise ValueError(f"must be a whole number from 1 to below 2^31, not {text!r}")
    return int(digits)


def element(text: str) -> str:
    spelled = re.sub(r"^fp(?=16|32|64)", "f", text.lower().removeprefix("torch."))
    try:
        return dtype(spelled).name
    except TypeError:
        raise ValueError(f"must be an element type, such as bf16, f16, f32 or int8, not {text!r}") from None


def result(text: str) -> str:
    return text.lower() if text.lower() in FORMATS else element(text)


def layout(text: str) -> str:
    letters = re.sub(r"(?<=r)ow|(?<=c)ol(umn)?|[ ,_-]", "", text.lower())
    if not re.fullmatch(r"[rc]{2,3}", letters):
        raise ValueError(f"must be r (row-major) or c (column-major) for each of A, B and out, as in rcr, not {text!r}")
    return letters.ljust(3, "r")


def flag(text: str) -> bool:
    if text.lower() not in ("yes", "true", "1", "no", "false", "0"):
        raise ValueError(f"must be yes or no, not {text!r}")
    return text.lower() in ("yes", "true", "1")


def word(text: str) -> str | None:
    return None if text.lower() == "none" else text.lower()
