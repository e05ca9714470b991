"""An attention by NumPy in float64, to judge kernels by."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..operators.attention_problem import AttentionProblem
from .judging import closeness, rounding, sample, together
from .workload import Verdict, View

_SCORES_AT_ONCE = 2**22
_FP8_ERROR = 2.0**-7
"""Of a score, as tensor cores add fp8 products in fewer bits."""
_LSE_ERROR = 2.0**-14


class _Rows(NamedTuple):
    """Some queries of one sequence, in the heads that share their keys. Arrays are (head, query, ...)."""

    positions: NDArray[Any]
    heads: slice
    batch: int
    out: NDArray[Any]
    spread: NDArray[Any]
    """The size of the terms of a row's sums, as rounding errors add up."""
    lse: NDArray[Any]


class AttentionReference:
    """The tables must be in order, as the bench draws them. Nothing is dropped."""

    def __init__(self, problem: AttentionProblem, inputs: View, scale: float) -> None:
        self.problem, self.inputs, self.scale = problem, inputs, scale
        self.tables = {name: inputs(x) for name, x in problem.tables.items()}
        self.scales = {name[0]: inputs(x) for name, x in problem.scales.items()}
        self.scores, heads = scores_seen(problem), problem.k.array.shape[2]
        self.expected = [x for at in np.ndindex(problem.sequences, heads) for x in self._attended(*at)]

    def judge(self, outputs: View) -> Verdict:
        """Weights and results are each rounded once, and tensor cores truncate as they add."""
        problem, verdicts = self.problem, []
        in_scores = _FP8_ERROR * (problem.q.array.dtype.width == 8)
        tolerance = 3 * rounding(problem.out.array.dtype) + in_scores + problem.usual_lengths[1] * 2.0**-24
        for positions, heads, batch, out, spread, lse in self.expected:
            actual = outputs(problem.out)[..., heads, batch][positions].transpose(2, 0, 1)
            verdicts.append(closeness(actual, out, np.abs(out) + spread, tolerance))
            if problem.lse:
                actual = outputs(problem.lse)[..., heads, batch][positions].T
                verdicts.append(closeness(actual, lse, np.abs(lse) + 1, _LSE_ERROR + in_scores))
        return together(verdicts)

    def _attended(self, sequence: int, head: int) -> Iterator[_Rows]:
        problem, offsets, q = self.problem, self.tables.get("q_offsets"), self.inputs(self.problem.q)
        (first, end), batch = ((0, len(q)), sequence) if offsets is None else (offsets[sequence:][:2], 0)
        (k, v), group = (self._cached(name, sequence, head) for name in "kv"), q.shape[2] // problem.k.array.shape[2]
        heads, queries = slice(head * group, (head + 1) * group), int(end - first)
        checked = np.arange(queries)[sample(queries, self.scores) if queries else slice(0)]
        scale = self.scale * self._own_scale("q", sequence, head)
        step, typical = max(_SCORES_AT_ONCE // max(group * len(k), 1), 1), np.sqrt(np.square(v).sum() / max(v.size, 1))
        for rows in (checked[i : i + step] for i in range(0, len(checked), step)):
            scores = q[..., heads, batch][first + rows].transpose(2, 0, 1).astype(np.float64) @ k.T * scale
            if problem.bias:
                bias = self.inputs(problem.bias)[:, : len(k), heads, batch][rows].transpose(2, 0, 1)
                scores += bias.astype(np.float64) if problem.bias.array.dtype.is_float else np.where(bias, 0, -np.inf)
            low, high = (x[rows, None] for x in keys_seen(problem, queries, len(k)))
            scores[:, (np.arange(len(k)) < low) | (np.arange(len(k)) >= high)] = -np.inf
            pivots = np.nan_to_num(scores.max(-1, keepdims=True, initial=-np.inf), neginf=0)
            weights = np.exp(scores - pivots)
            totals = weights.sum(-1, keepdims=True)
            weights /= np.where(totals, totals, 1)
            with np.errstate(divide="ignore"):
                lse = (pivots + np.log(totals))[..., 0]
            yield _Rows(first + rows, heads, batch, weights @ v, np.linalg.norm(weights, 2, -1, True) * typical, lse)

    def _cached(self, name: str, sequence: int, head: int) -> NDArray[Any]:
        """A sequence's keys or values, as (position, element)."""
        cache, tables = self.inputs(getattr(self.problem, name))[:, :, head], self.tables
        if "page_table" in tables:
            own = cache.transpose(2, 0, 1)[tables["page_table"][sequence]].reshape(-1, cache.shape[1])
        elif "kv_offsets" in tables:
            own = cache[slice(*tables["kv_offsets"][sequence:][:2]), :, 0]
        else:
            own = cache[..., sequence]
        in_use = own[: tables["kv_lengths"][sequence] if "kv_lengths" in tables else None]
        return np.asarray(in_use, np.float64) * self._own_scale(name, sequence, head)

    def _own_scale(self, name: str, sequence: int, head: int) -> float:
        return float(self.scales[name][sequence, head]) if name in self.scales else 1.0


def keys_seen(problem: AttentionProblem, queries: int, keys: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """For each query of such a sequence: the first key that the mask leaves it, and the end."""
    before, after, from_the_end = problem.span
    own = np.arange(queries) + (keys - queries) * from_the_end
    return np.clip(own - before, 0, keys), np.clip(own + after + 1, 0, keys)


def even_offsets(problem: AttentionProblem, name: str) -> NDArray[Any]:
    total = (problem.q if name == "q_offsets" else problem.k).array.shape[0]
    return np.arange(problem.sequences + 1) * total // max(problem.sequences, 1)


def scores_seen(problem: AttentionProblem) -> int:
    """In all heads, where the sequences are even and fill their caches."""
    queries, keys = (
        [end - start for start, end in pairwise(even_offsets(problem, name))]
        if name in problem.tables
        else [length] * problem.sequences
        for name, length in zip(("q_offsets", "kv_offsets"), problem.usual_lengths, strict=True)
    )
    lengths, counts = np.unique(np.array([queries, keys], int), axis=1, return_counts=True)
    seen = (keys_seen(problem, *pair) for pair in lengths.T)
    return problem.q.array.shape[2] * sum(
        int((high - low).sum() * n) for (low, high), n in zip(seen, counts, strict=True)
    )
