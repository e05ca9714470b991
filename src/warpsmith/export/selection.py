"""Which functions a command's options ask for."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any

from ..tuning import shapes
from ..tuning.shapes import Shape


def offered(asked: Mapping[str, Sequence[str]], every: bool, has_epilogue: bool) -> list[Shape]:
    """Shapes of any size, with the values that are `asked` for. Other columns have their usual ones, or `every` one.

    A family comes whole if it is named, and else only where nothing at all is asked.
    """
    named = [shapes.operation({"operation": name}) for name in asked.get("operation", ())]
    for kind in (kind for kind in named if kind.made_for):
        raise ValueError(f"{kind.noun()} is generated for {kind.made_for}; give them, as in --shapes {kind.sample}")
    others = {column: texts for column, texts in asked.items() if column != "operation"}
    kinds = named or [
        kind
        for kind in shapes.PRODUCTS
        if (not (others or has_epilogue) if kind.is_family else kind.takes_epilogue or not has_epilogue)
    ]
    found = (shape for kind in kinds for shape in _of(kind, others, every or (kind.is_family and bool(named))))
    return list(dict.fromkeys(found))


def _of(kind: type[Shape], texts: Mapping[str, Sequence[str]], every: bool) -> Iterator[Shape]:
    asked = {
        column: [shapes.values({"operation": kind.operation, column: text})[column] for text in each]
        for column, each in texts.items()
    }
    on_offer = offers = kind.offers(asked)
    fixed = {column: wanted for column, wanted in asked.items() if column not in offers[0]}
    for column in (column for column in asked if column not in fixed):
        valid = list(dict.fromkeys(offer[column] for offer in on_offer))
        if wrong := [value for value in asked[column] if value not in valid]:
            raise ValueError(f"`{column}` must be some of {', '.join(x or 'none' for x in valid)}, not {wrong[0]!r}")
        if not (offers := [offer for offer in offers if offer[column] in asked[column]]):
            raise ValueError(f"{kind.exported_as} has no such `{column}` for that `dtype`; leave out one of them")
    for column, usual in kind.usual.items() if not every else ():
        offers = offers if column in asked else [offer for offer in offers if offer[column] in usual] or offers
    for offer, values in product(offers, product(*fixed.values())):
        cells: dict[str, Any] = dict.fromkeys(kind.sizes(), 2) | offer | dict(zip(fixed, values, strict=True))
        yield kind(**cells)
