"""torch's `scaled_dot_product_attention` as a peer."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

from ..operators.attention_problem import AttentionProblem
from .attention_reference import keys_seen
from .peers import peer_name
from .workload import Peer, View


def sdpa(problem: AttentionProblem, scale: float) -> Peer:
    """It takes plain batches in 16 bits, so any other operand is rewritten beforehand. Its name says which."""
    caveats = {
        f"in {problem.out.array.dtype.name}": problem.k.array.dtype.width == 8,
        "no pages": "page_table" in problem.tables,
        "mask in memory": _mask(problem) == "dense",
        "no dropout": problem.seed,
        "no lse": problem.lse,
    }
    name = peer_name("torch SDPA", caveats)
    return Peer(name, partial(_bind, problem, scale), not problem.lse, partial(_store, problem))


def _mask(problem: AttentionProblem) -> str:
    """The cheapest way to tell it which keys are seen."""
    (queries, keys), (_, after, from_the_end) = problem.usual_lengths, problem.span
    low, high = keys_seen(problem, queries, keys)
    if not low.any() and (high == keys).all():
        return "none"
    if low.any() or after or problem.bias or (from_the_end and queries > keys):
        return "dense"
    return "lower right" if from_the_end and queries != keys else "upper left"


def _bind(problem: AttentionProblem, scale: float, torch: Any, view: View) -> Callable[[], object]:
    element, (queries, keys) = getattr(torch, problem.out.array.dtype.numpy_name), problem.usual_lengths
    q, k, v = (_as_batch(problem, name, view, element) for name in "qkv")
    bias, way = problem.bias and view(problem.bias).permute(3, 2, 0, 1), _mask(problem)
    if bias is not None:
        bias = bias.to(element if bias.is_floating_point() else torch.bool)
    if way == "lower right":
        bias = import_module("torch.nn.attention.bias").causal_lower_right(queries, keys)
    elif way == "dense":
        low, high = (torch.as_tensor(x[:, None], device=q.device) for x in keys_seen(problem, queries, keys))
        seen = (low <= (key := torch.arange(keys, device=q.device))) & (key < high)
        bias = seen if bias is None else bias.masked_fill(~seen, -torch.inf if bias.is_floating_point() else False)
    options = {"is_causal": way == "upper left", "scale": scale, "enable_gqa": q.shape[1] != k.shape[1]}
    return partial(torch.nn.functional.scaled_dot_product_attention, q, k, v, bias, **options)


def _as_batch(problem: AttentionProblem, name: str, view: View, element: Any) -> Any:
    """As (batch, heads, length, size). Packed sequences are all of one length, or else torch raises RuntimeError."""
    x, tables = view(getattr(problem, name)).permute(3, 2, 0, 1).to(element), problem.tables
    if ("q_offsets" if name in ("q", "out") else "kv_offsets") in tables:
        x = x[0].unflatten(1, (problem.sequences, -1)).transpose(0, 1)
    elif name in ("k", "v") and "page_table" in tables:
        x = x[view(tables["page_table"]).long()].transpose(1, 2).flatten(2, 3)
    if scale := problem.scales.get(f"{name}_scale"):
        by_head = view(scale).repeat_interleave(x.shape[1] // scale.array.shape[1], 1)
        x = x * by_head[..., None, None].to(element)
    return x


def _store(problem: AttentionProblem, view: View, result: Any) -> None:
    _as_batch(problem, "out", view, result.dtype).copy_(result)
