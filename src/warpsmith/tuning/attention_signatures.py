"""An attention's arrays in terms of its batch and its lengths, which are all that an exported one leaves open."""

from collections.abc import Mapping
from typing import Any

from ..lang import ceil_div
from ..operators.attention_problem import LARGEST_SCALE, LONGEST, MOST_DROPOUT, RESULTS, SCALES, AttentionProblem
from ..runtime.overlap import Argument
from .signatures import Described, Signature, Use

_LEAST_SCALE = 2.0**-126
_NOTES = {
    "q_offsets": "contiguous; where each sequence's queries start, and where the last ends",
    "kv_offsets": "contiguous; the same for keys and values",
    "kv_lengths": "contiguous; the keys in use",
    "page_table": "each sequence's pages in order, contiguous",
    "seed": "it decides which weights are dropped",
}
"""For the tables, whose last axes have no strides."""


def axes_of(problem: AttentionProblem) -> dict[str, tuple[str, ...]]:
    """For each array that it may have. One that is broadcast may lack the first few."""
    tables = problem.tables
    rows = ("query", "head") if "q_offsets" in tables else ("sequence", "head", "query")
    keys = ("key", "head") if "kv_offsets" in tables else ("sequence", "head", "key")
    keys = ("page", "head", "key") if "page_table" in tables else keys
    return {
        **dict.fromkeys(("q", "out"), (*rows, "element")),
        **dict.fromkeys(("k", "v"), (*keys, "element")),
        "lse": rows[::-1] if "q_offsets" in tables else rows,
        "bias": ("sequence", "head", "query", "key"),
        **dict.fromkeys(("q_offsets", "kv_offsets", "kv_lengths"), ("sequence",)),
        "page_table": ("sequence", "page"),
        **dict.fromkeys(SCALES, ("sequence", "head")),
        "seed": ("element",),
    }


def signature(problem: AttentionProblem) -> Signature:
    """Its arrays must have all their axes."""
    (page, _, _, cache_pages), table, axes = problem.k.array.shape, problem.tables.get("page_table"), axes_of(problem)
    sizes = {"batch": problem.sequences, "queries": problem.q.array.shape[0]}
    sizes |= {"pages": table.array.shape[1], "cache_pages": cache_pages} if table else {"keys": problem.capacity}

    def described(name: str, x: Argument) -> Described:
        def shape(sizes: Mapping[str, Any]) -> tuple[Any, ...]:
            varying = {"sequence": sizes["batch"] + int(name.endswith("_offsets")), "query": sizes["queries"]}
            if not table:
                varying["key"] = sizes["keys"]
            elif name in ("k", "v"):
                varying["page"] = sizes["cache_pages"]
            else:
                varying |= {"page": sizes["pages"], "key": sizes["pages"] * page}
            return tuple(varying.get(axis, fixed) for axis, fixed in zip(axes[name], x.array.shape, strict=True))

        use: Use = "table" if name in _NOTES else "output" if name in RESULTS else "operand"
        named, is_strided = axes[name][: -1 if use == "table" else None], name in ("lse", "page_table", *SCALES)
        modes = (*named, "") if use == "table" else named
        return Described(x, use, modes, named, shape, _NOTES.get(name, ""), is_strided=is_strided)

    first, (_, _, *span) = problem.numbers, problem.values(None, 0)
    limits = {"queries": range(LONGEST)}
    limits |= {"pages": range(1, ceil_div(LONGEST, page))} if table else {"keys": range(1, LONGEST)}
    return Signature(
        sizes,
        ("queries",) if "q_offsets" in problem.tables else ("batch", "queries"),
        [described(name, x) for name, x in problem.given.items()],
        {"scale": first} | ({"dropout": first + 1} if problem.seed else {}),
        multiples={},
        bounds=("cache_pages",) * bool(table),
        limits=limits,
        ranges={first: (_LEAST_SCALE, LARGEST_SCALE), first + 1: (0, MOST_DROPOUT)},
        constants=dict(enumerate(span, first + 2)),
    )
