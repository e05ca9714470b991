"""Element types and quantised formats, as a command line or a shape file spells them."""

import re
from contextlib import suppress
from dataclasses import replace

from ..dtypes import DType, bf16, dtype, f32
from ..formats import ELEMENTS, FORMATS, REAL_SCALES, SCALES, WHOLE, Format
from ..operators.offers import Kind

_ZEROS = {f"{x.name}zeros": x for x in (*REAL_SCALES, *map(dtype, ("i8", "u8", "i32")))}
_SCALES = {x.name: x for x in SCALES}
_FLAGS = {"swizzled": "swizzled", "global": "global_scale", "indexed": "indexed"}
_BLOCKS = {"row": (1, WHOLE), "tensor": (WHOLE, WHOLE)}


def spelling(text: str) -> str:
    """The one that names are made from. Raises ValueError for text that means nothing."""
    text = re.sub(r"^fp(?=16|32|64)", "f", text.lower().removeprefix("torch."))
    with suppress(TypeError):
        text = dtype(text).name
    kind(text := text.replace("-", "_"))
    return text


def kind(name: str, half: DType = bf16) -> Kind:
    """An element type or a name in `FORMATS`, and then any words that change it.

    `half` is the call's 16-bit type, which is that of an integer's scales unless the name says otherwise.
    """
    words = name.split("_")
    count = max((i for i in range(1, len(words) + 1) if "_".join(words[:i]) in FORMATS), default=1)
    first, changes = "_".join(words[:count]), words[count:]
    try:
        form = FORMATS.get(first) or Format(element := dtype(first), 8 if element.width > 4 else element.width)
    except TypeError:
        raise ValueError(
            f"must be an element type, such as bf16, f16, f32 or int8, or a format, such as u4_g128_zeros or one of "
            f"{', '.join(FORMATS)}; not {name!r}"
        ) from None
    if form.scale is None and not changes:
        if form.element.width < 8:
            raise ValueError(f"is {name!r}, which needs scales; say which share one, as in {name}_g128 or {name}_row")
        return form.element
    if form.element not in ELEMENTS:
        raise ValueError(f"is {name!r}, and only elements of 8 bits or fewer take scales; write {first} alone")
    if form.scale in (None, bf16):
        form = replace(form, scale=half if form.element.is_integer else f32)
    for word in sorted(changes, key=lambda word: word == "zeros"):
        form = _changed(form, word, name)
    if form.zeros and not form.element.is_integer:
        raise ValueError(f"is {name!r}, and only integers take zeros; leave them out")
    if WHOLE in form.block and (form.swizzled or form.indexed or form.scale not in REAL_SCALES):
        raise ValueError(f"is {name!r}, which needs blocks along K; add their length, as in {name}_g32")
    return form


def _changed(form: Format, word: str, name: str) -> Format:
    if word in _SCALES:
        return replace(form, scale=_SCALES[word])
    if word in _ZEROS or (word == "zeros" and form.scale in REAL_SCALES):
        return replace(form, zeros=_ZEROS.get(word, form.scale))
    if word in _FLAGS:
        return replace(form, **{_FLAGS[word]: True})  # type: ignore[arg-type]
    if word in _BLOCKS:
        return replace(form, block=_BLOCKS[word])
    if found := re.fullmatch(r"(?:g|([1-9][0-9]{0,4}|all)x)([1-9][0-9]{0,4}|all)", word):
        rows, columns = (WHOLE if x == "all" else int(x) for x in found.groups("1"))
        return replace(form, block=(rows, columns))
    raise ValueError(
        f"is {name!r}, whose {word!r} must be a block (g128, 128x128, row or tensor), a type of scale "
        f"({', '.join(_SCALES)}), zeros (or u8zeros), or one of {', '.join(_FLAGS)}"
    )
