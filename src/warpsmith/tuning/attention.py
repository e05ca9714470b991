"""Attention as a workload."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..functions.attention import attention, pose, request
from ..functions.placeholders import Placeholder
from ..operators.attention_problem import OPTIONAL, SCALES, AttentionProblem
from ..runtime.overlap import Argument
from ..runtime.program import Array
from . import tables
from .attention_reference import AttentionReference, even_offsets, scores_seen
from .attention_signatures import axes_of, signature
from .named_call import NamedCall, with_placeholders
from .sdpa import sdpa
from .signatures import Signature
from .workload import Peer, Requests, Verdict, View


class Attention(NamedCall):
    problem: AttentionProblem

    def _pose(self) -> None:
        """Neither the scale nor the rate of dropout changes a kernel's time, so it gets those that are best checked."""
        self.problem, _, self.device, _ = problem, *_ = pose(dict(self.arrays), self.options)
        scale = None if problem.is_scale_positive else -(problem.q.array.shape[1] ** -0.5)
        self.given = (None,) * problem.numbers + problem.values(scale, dropout=0)

    @property
    def flops(self) -> int:
        """Of the scores that the mask leaves."""
        return 2 * scores_seen(self.problem) * (self.problem.k.array.shape[1] + self.problem.v.array.shape[1])

    def signature(self) -> Signature:
        return signature(self.problem)

    def with_arrays(self, arrays: Mapping[int, Array]) -> AttentionProblem:
        problem = self.problem
        moved = {name: x._replace(array=arrays[x.slot]) for name, x in problem.given.items()}
        return AttentionProblem.pose(moved, problem.span, problem.is_scale_positive)

    def tables(self) -> Iterator[tuple[Argument, NDArray[Any]]]:
        """The sequences are of one length and fill their caches, whose pages are shuffled."""
        problem = self.problem
        for name, table in problem.tables.items():
            if name == "page_table":
                pages, random = problem.k.array.shape[3], np.random.default_rng(0)
                yield table, tables.index(random, "k", pages, prod(shape := table.array.shape), False).reshape(shape)
            elif name == "kv_lengths":
                yield table, np.array(problem.capacity)
            else:
                yield table, even_offsets(problem, name)

    def judge(self, inputs: View) -> Callable[[View], Verdict]:
        return AttentionReference(self.problem, inputs, self.given[self.problem.numbers]).judge

    def peer(self) -> Peer:
        return sdpa(self.problem, self.given[self.problem.numbers])

    def _drawn(self, argument: Argument, count: int) -> NDArray[Any]:
        element, random = argument.array.dtype, np.random.default_rng(argument.slot)
        if argument.label in SCALES:
            return random.choice([0.25, 0.5, 1], count).astype(element.numpy)
        return self._random(argument, count, 1, 1) if element.is_float else random.integers(0, 2, count, element.numpy)

    def _growing(self) -> tuple[int, Mapping[str, tuple[int, ...]]]:
        """The queries, with the keys if they are as many. With one query to a sequence, it is the batch."""
        problem, axes = self.problem, axes_of(self.problem)
        queries, is_packed = problem.q.array.shape[0], "q_offsets" in problem.tables
        if queries == 1 and not is_packed:
            size, growing = problem.sequences, {"sequence"}
        else:
            is_square = "page_table" not in problem.tables and queries == problem.capacity
            size, growing = queries, {"query", "key"} if is_square else {"query"}
        if size < 2:
            raise ValueError(
                f"`q` is {problem.given['q'].array.shape}, which does not show what grows with `m`; give it two "
                "queries or more, or to vary the batch, two sequences or more of one query"
            )
        return size, {
            name: tuple(i - len(own) for i, x in enumerate(own) if x in growing) for name, own in axes.items()
        }


def _posed(q: Any, k: Any, v: Any, **named: Any) -> Attention:
    if named["dropout"] and named["seed"] is None:  # with torch, the call would draw one
        named["seed"] = _seed_beside(q)
    given, options, _ = request(q, k, v, tuple(named.pop(name) for name in OPTIONAL), **named)
    arrays = with_placeholders(given)
    problem = pose(arrays, options).problem
    # A cache may fill the card, and the bench needs only one batch's pages.
    if table := problem.tables.get("page_table"):
        pages = min(problem.k.array.shape[3], max(prod(table.array.shape), 1))
        arrays |= {x: _first(arrays[x], pages) for x in "kv"}
    return Attention(arrays, options)


def _seed_beside(q: Any) -> Placeholder | None:
    return q.new_empty(1, device="meta").long() if hasattr(q, "new_empty") else None


def _first(cache: Placeholder, pages: int) -> Placeholder:
    return replace(cache, array=cache.array._replace(shape=(pages, *cache.array.shape[1:])))


REQUESTS: Requests = {attention: _posed}
