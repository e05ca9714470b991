"""An attention's arrays, checked against each other."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from numbers import Real
from operator import index
from typing import Any, NamedTuple

from ..dtypes import DType, bf16, boolean, e4m3, f16, f32, i32, i64, u8, u32
from ..errors import either
from ..lang import ceil_div
from ..runtime.overlap import Argument, Guard
from ..runtime.program import Array
from .controls import GemmControls
from .matrices import broadcast
from .problem import Remembering
from .symbols import maximum
from .views import Shape, check_broadcast

LONGEST = 2**29
"""Of a sequence. Sums of three positions then fit in 32 bits."""
MAX_HEAD_SIZE = 256
"""In fp8, and for gradients."""
LATENT_SIZES = 576, 512
"""The most otherwise, of a key and of a value. They are those of MLA."""
SCALES = "q_scale", "k_scale", "v_scale"
TABLES = "q_offsets", "kv_offsets", "kv_lengths", "page_table"
OPTIONAL = "bias", "seed", *TABLES, *SCALES
RESULTS = "out", "lse"
MOST_DROPOUT = 1 - 2**-24
"""The last f32 below 1."""
LARGEST_SCALE = 2.0**127
_LEAST_PAGE = 8
_REAL: Any = float, Real
"""Asking an abstract class is slow, so the usual case does not."""
_NO_CONTROLS = GemmControls()


class Span(NamedTuple):
    """The keys that a query sees, as in `Sequences`."""

    before: int = LONGEST
    after: int = LONGEST
    from_the_end: bool = True


def span_of(causal: Any, window: Any) -> Span:
    if getattr(causal, "ndim", 0):
        raise TypeError("`causal` is an array, and must be False, True or 'top_left'; pass a mask as `bias`")
    if causal not in (False, True, "top_left"):
        raise ValueError(f"`causal` must be False, True or 'top_left', not {causal!r}")
    try:
        before, after = (LONGEST, LONGEST) if window is None else map(_reach, window)
    except (TypeError, ValueError):
        raise TypeError(f"`window` must be a pair (before, after), each an int or None, not {window!r}") from None
    if before < 0 or after < 0:
        raise ValueError(f"`window` is {window!r}, and must be two counts of 0 or more; use None for no limit")
    return Span(before, 0 if causal else after, causal != "top_left")


def _reach(count: Any) -> int:
    return LONGEST if count is None else min(index(count), LONGEST)


def check_numbers(scale: Any, dropout: Any) -> None:
    if dropout != 0 and not (isinstance(dropout, _REAL) and 0 < dropout <= MOST_DROPOUT):
        raise ValueError(f"`dropout` must be a number from 0 to below 1, not {dropout!r}")
    if scale is not None and not (isinstance(scale, _REAL) and abs(scale) < LARGEST_SCALE):
        raise TypeError(f"`scale` must be None, or a finite number that f32 holds, not {scale!r}")


def number_values(k: Shape, span: Span, scale: float | None, dropout: float) -> tuple[float, float, int, int, int]:
    """For the slots of a problem whose keys have that shape. If there are none, their stand-in must not be seen."""
    before, after, from_the_end = Span(-1, 0) if 0 in k else span
    return k[-1] ** -0.5 if scale is None else float(scale), float(dropout), before, after, int(from_the_end)


@dataclass(frozen=True)
class AttentionProblem(Remembering):
    """Its arrays are (position, element, head, batch), and `lse` is the same without elements."""

    given: Mapping[str, Argument]
    """All of them, by name, with the caller's axes."""
    q: Argument
    k: Argument
    v: Argument
    bias: Argument | None
    tables: Mapping[str, Argument]
    scales: Mapping[str, Argument]
    """As (sequence, head of keys)."""
    seed: Argument | None
    """If there is dropout."""
    span: Span
    out: Argument
    lse: Argument | None
    numbers: int
    """The first of five slots: the scale, the rate of dropout, and then the fields of the `Span`."""
    is_scale_positive: bool
    controls: GemmControls

    @classmethod
    def pose(
        cls, arrays: Mapping[str, Argument], span: Span, is_scale_positive: bool, controls: GemmControls = _NO_CONTROLS
    ) -> AttentionProblem:
        """From those that `result_shapes` took, with "out" and perhaps "lse" of the shapes that it gave.

        Every array of the call must be there, as the numbers take the slots that follow.
        """
        q, k, v, out = (turned(arrays[name]) for name in ("q", "k", "v", "out"))
        bias, lse, tables = arrays.get("bias"), arrays.get("lse"), {x: arrays[x] for x in TABLES if x in arrays}
        bias = None if 0 in k.array.shape else bias  # it has no element for the key that stands in
        if bias:
            bias = turned(bias._replace(array=broadcast(bias.array, _scores(arrays))))
        scales = {
            x: arrays[x]._replace(array=broadcast(arrays[x].array, _heads(arrays))) for x in SCALES if x in arrays
        }
        seed = arrays.get("seed")
        seed = seed and seed._replace(array=seed.array._replace(shape=(1,), strides=(1,)))
        others = span, out, lse and by_row(lse), len(arrays), is_scale_positive, controls
        return cls(arrays, q, k, v, bias, tables, scales, seed, *others)

    @property
    def read(self) -> list[Argument]:
        return [x for name, x in self.given.items() if name not in RESULTS]

    @property
    def written(self) -> list[Argument]:
        return [self.given[name] for name in RESULTS if name in self.given]

    @property
    def is_empty(self) -> bool:
        return 0 in self.out.array.shape

    def guard(self, fresh: set[int]) -> Guard:
        """`fresh` has the slots of results that the call allocates, which overlap nothing."""
        return Guard([x for x in self.written if x.slot not in fresh], self.read, ())

    def __str__(self) -> str:
        return f"attention of {self.given['q'].array.shape}"

    @property
    def scales_first(self) -> bool:
        """As in a `Scoring`."""
        return bool(self.bias) or not self.is_scale_positive

    def values(self, scale: float | None, dropout: float) -> tuple[float, float, int, int, int]:
        """For those slots."""
        return number_values(self.given["k"].array.shape, self.span, scale, dropout)

    @property
    def sequences(self) -> int:
        offsets = self.tables.get("q_offsets")
        return offsets.array.shape[0] - 1 if offsets else self.q.array.shape[3]

    @property
    def capacity(self) -> int:
        """The most keys that one sequence can have."""
        pages = self.tables.get("page_table")
        return self.k.array.shape[0] * (pages.array.shape[1] if pages else 1)

    @property
    def usual_lengths(self) -> tuple[int, int]:
        """Of a sequence's queries and keys, as far as the host can tell."""
        lengths, count = {"q_offsets": self.q.array.shape[0], "kv_offsets": self.capacity}, maximum(self.sequences, 1)
        queries, keys = (ceil_div(n, count) if name in self.tables else n for name, n in lengths.items())
        return queries, keys


def result_shapes(arrays: Mapping[str, Argument]) -> tuple[Shape, Shape]:
    """Of the result and of its log-sum-exp. Raises TypeError or ValueError for arrays that do not fit together."""
    _check_types(arrays)
    q, k, v = (arrays[name].array.shape for name in "qkv")
    sizes = _sizes(arrays)
    for names, offsets in (("q", "q_offsets"), ("kv", "kv_offsets")):
        for name in (name for name in names if len(arrays[name].array.shape) != 4 - (offsets in arrays)):
            raise ValueError(
                f"{sizes}. `{name}` must be (batch, heads, length, size), or with `{offsets}` (tokens, heads, size)"
            )
    if k[:-1] != v[:-1] or q[-1] != k[-1]:
        raise ValueError(f"{sizes}. `q` and `k` must have one head size, and `v` may differ from `k` only in that")
    most = (MAX_HEAD_SIZE,) * 2 if arrays["k"].array.dtype is e4m3 else LATENT_SIZES
    if not (0 < q[-1] <= most[0] and 0 < v[-1] <= most[1]):
        raise ValueError(f"{sizes}. In this type a head's size must be 1 to {most[0]} in `k`, and to {most[1]} in `v`")
    if k[1] == 0 or q[1] % k[1]:
        raise ValueError(f"{sizes}. The heads of `q`, on axis 1, must be a multiple of the {k[1]} of `k`")
    _check_tables(arrays, sizes)
    check_lengths(arrays)
    if bias := arrays.get("bias"):
        _check_bias(bias.array.shape, arrays)
    for label, _, array in (arrays[name] for name in SCALES if name in arrays):
        if arrays[label[0]].array.dtype is not e4m3:
            raise TypeError(f"`{label}` is for an fp8 `{label[0]}`; leave it out, or use `scale`")
        check_broadcast(label, array.shape, "(batch, heads of `k`)", _heads(arrays))
    if "seed" in arrays and prod(arrays["seed"].array.shape) != 1:
        raise ValueError(f"`seed` is {arrays['seed'].array.shape}, and must have one element")
    return (*q[:-1], v[-1]), q[:-1] if len(q) == 4 else (q[1], q[0])


def check_lengths(arrays: Mapping[str, Argument]) -> None:
    batch, heads, queries, keys = _scores(arrays)
    if maximum(queries, keys) >= LONGEST or (heads and batch * queries >= ceil_div(2**31, heads)):
        rule = "Lengths must be under 2^29, and the rows of all heads under 2^31"
        raise ValueError(f"{_sizes(arrays)}. {rule}; split the call")


def check_results(arrays: Mapping[str, Argument], labels: tuple[str, str]) -> dict[str, Shape]:
    """The shape of each, by name. An error has the `labels` for those that are given."""
    shapes: dict[str, Shape] = dict(zip(RESULTS, result_shapes(arrays), strict=True))
    for label, (name, wanted) in zip(labels, shapes.items(), strict=True):
        if name in arrays and arrays[name].array.shape != wanted:
            raise ValueError(f"{label} is {arrays[name].array.shape}, and must be {wanted}")
    return shapes


def result_type(q: DType) -> DType:
    return bf16 if q is e4m3 else q


def _sizes(arrays: Mapping[str, Argument]) -> str:
    return "`q` is {}, `k` is {} and `v` is {}".format(*(arrays[name].array.shape for name in "qkv"))


def _check_types(arrays: Mapping[str, Argument]) -> None:
    q, k = arrays["q"].array.dtype, arrays["k"].array.dtype
    allowed: dict[str, tuple[DType, ...]] = {"q": (bf16, f16, e4m3), "k": tuple({q: 0, e4m3: 0}), "v": (k,)}
    allowed |= {"out": (bf16, f16) if q is e4m3 else (q,), "seed": (i32, u32, i64)} | dict.fromkeys(SCALES, (f32,))
    allowed |= {"bias": (bf16, f16, f32, boolean, u8), "lse": (f32,)} | dict.fromkeys(TABLES, (i32, i64))
    for name, (label, _, array) in arrays.items():
        if array.dtype not in allowed[name]:
            wanted = either(allowed[name]) + {
                "k": f" beside a `q` of {q.name}",
                "v": ", as `k` is",
            }.get(name, "")
            raise TypeError(f"`{label}` is {array.dtype.name}, and must be {wanted}; convert it")


def _check_tables(arrays: Mapping[str, Argument], sizes: str) -> None:
    shapes = {name: x.array.shape for name, x in arrays.items()}
    if "kv_offsets" in shapes and "page_table" in shapes:
        raise ValueError("`kv_offsets` and `page_table` both say where the keys are; leave one out")
    if "page_table" in shapes and "kv_lengths" not in shapes:
        raise ValueError("`page_table` needs `kv_lengths`, the keys that each sequence has; pass it")
    batch = (shapes["q_offsets"] or (0,))[0] - 1 if "q_offsets" in shapes else shapes["q"][0]
    wanted: dict[str, Shape] = {"q_offsets": (max(batch, 0) + 1,), "kv_offsets": (batch + 1,), "kv_lengths": (batch,)}
    wanted["page_table"] = batch, *(shapes.get("page_table") or (0,))[-1:]
    for name in (name for name in TABLES if shapes.get(name, wanted[name]) != wanted[name]):
        rule = {"kv_lengths": "(batch,)", "page_table": "(batch, pages)"}.get(name, "(batch + 1,)")
        raise ValueError(f"`{name}` is {shapes[name]}, and must be {rule}, where the batch is {max(batch, 0)}")
    if not shapes.keys() & {"kv_offsets", "page_table"} and shapes["k"][0] != batch:
        raise ValueError(f"{sizes}, and all must have the batch of {batch}; `expand` keys that the batch shares")
    if "page_table" in shapes and (shapes["k"][2] % _LEAST_PAGE or not shapes["k"][2]):
        raise ValueError(f"{sizes}. A page has the keys on axis 2, which must be a multiple of {_LEAST_PAGE}")


def _check_bias(shape: Shape, arrays: Mapping[str, Argument]) -> None:
    for name in arrays.keys() & {"q_offsets", "kv_offsets"}:
        raise ValueError(f"`bias` cannot go with `{name}`; pad the sequences to (batch, heads, length, size)")
    check_broadcast("bias", shape, "(batch, heads, queries, keys)", _scores(arrays))


def _heads(arrays: Mapping[str, Argument]) -> Shape:
    offsets = arrays.get("q_offsets")
    return offsets.array.shape[0] - 1 if offsets else arrays["q"].array.shape[0], arrays["k"].array.shape[1]


def _scores(arrays: Mapping[str, Argument]) -> Shape:
    (queries, _, heads, batch), keys = turned(arrays["q"]).array.shape, turned(arrays["k"]).array.shape[0]
    return batch, heads, queries, keys * (arrays["page_table"].array.shape[1] if "page_table" in arrays else 1)


def turned(x: Argument) -> Argument:
    """As (position, element, head, batch)."""
    return x._replace(array=_permuted(x.array, (2, 3, 1, 0) if len(x.array.shape) == 4 else (0, 2, 1, None)))


def by_row(lse: Argument) -> Argument:
    """As (position, head, batch)."""
    return lse._replace(array=_permuted(lse.array, (2, 1, 0) if len(lse.array.shape) == 3 else (1, 0, None)))


def _permuted(array: Array, axes: tuple[int | None, ...]) -> Array:
    """None adds an axis."""
    shape = tuple(1 if axis is None else array.shape[axis] for axis in axes)
    strides = tuple(0 if axis is None or array.shape[axis] == 1 else array.strides[axis] for axis in axes)
    return array._replace(shape=shape, strides=strides)
