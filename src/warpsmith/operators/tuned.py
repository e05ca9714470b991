"""The winners that tuning has saved: where the file is, how it is read, and what a problem is called in it.

Files outlive releases. So a key's spelling never changes, and a new trait of a problem adds a word only where it
differs from what every earlier problem had.
"""

import hashlib
import json
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields
from functools import lru_cache, singledispatch
from math import gcd, prod
from pathlib import Path
from typing import Any

from ..lang.tma import ALIGNMENT
from ..parts.epilogue import Graph
from ..runtime import cache
from ..runtime.cuda import CudaDevice
from ..runtime.frameworks import Device
from ..runtime.program import Array
from .attention_problem import LONGEST, AttentionProblem
from .builtin_operator import AnyProblem
from .controls import GemmControls
from .conv_problem import ConvProblem
from .fusions.problem import FusedProblem
from .matrices import alignment
from .offers import Kind, offer_for
from .problem import GemmProblem

FORMAT = "warpsmith tuning"
VERSION = 1

Cards = dict[str, dict[str, dict[str, Any]]]
"""For each kind of card and each key, a record that has at least "operator"."""


def winner(problem: AnyProblem, device: Device) -> str | None:
    """The name of the operator that was fastest for this problem on this kind of card."""
    return winner_on(card(device), problem) if isinstance(device, CudaDevice) else None


def winner_on(card: str, problem: AnyProblem) -> str | None:
    # Winners differ from one M to the next, and so would the order of a row's sum.
    if isinstance(problem, GemmProblem) and type(problem) is not GemmProblem:
        return None  # sparse, triangular and complex products are not tuned, and would pass for plain ones
    if problem.controls.batch_invariant or not (records := saved().get(card)):
        return None
    return records.get(key(problem), {}).get("operator")


def card(device: CudaDevice) -> str:
    return device.kind


def location() -> Path:
    chosen = os.environ.get("WARPSMITH_TUNING_FILE")
    return Path(chosen).expanduser() if chosen else cache.directory() / "tuning.json"


def saved() -> Cards:
    """What the file holds now. One that cannot be used costs a warning, and never a call."""
    path = location()
    try:
        status = path.stat()
    except OSError:
        return {}
    return _cards(path, (status.st_ino, status.st_mtime_ns, status.st_size))


def read(path: Path) -> dict[str, Any]:
    """The whole document, with any fields that this release does not know. Raises ValueError if it cannot be used."""
    try:
        contents = path.read_bytes()
    except FileNotFoundError:
        contents = b""
    except OSError as error:
        raise _unusable(path, f"cannot be read ({error.strerror})", "Fix that") from None
    if not contents:
        return {"format": FORMAT, "version": VERSION, "cards": {}}
    try:
        document = json.loads(contents)
    except (ValueError, RecursionError) as error:
        raise _unusable(path, f"is damaged ({error})") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise _unusable(path, f'is damaged or is another kind of file (its "format" is not "{FORMAT}")')
    if type(version := document.get("version")) is not int or version < 1:
        raise _unusable(path, f'is damaged (its "version" is {version!r})')
    if version > VERSION:
        raise _unusable(path, f"has version {version}, and this release reads up to {VERSION}", "Upgrade warpsmith")
    if not _is_cards(document.get("cards")):
        raise _unusable(path, 'is damaged (its "cards" must give an "operator" for each card and problem)')
    return document


@singledispatch
def key(problem: object) -> str:
    """All about a problem that can change which operator is fastest. Each kind of problem registers its own."""
    raise TypeError(f"a {type(problem).__name__} cannot be tuned")


@key.register
def _gemm_key(problem: GemmProblem) -> str:
    (m, n, k, batches), roles = problem.size, _roles(problem)
    words = ["gemm", f"m={m}", f"n={n}", f"k={k}"]
    if batches > 1:
        words += [f"batch={batches}", *["stacked"] * (problem.stacked() is not None)]
    factors = {label: role for label, role in roles.items() if "." in label}
    weights = [(roles[x.label], x.array, ("column", "row")) for x in problem.weights.values()]  # held transposed
    others = [(name, x.array, ("row", "column")) for name, x in (*problem.inputs.items(), *problem.outputs.items())]
    for name, array, majors in (("a", problem.a.array, ("row", "column")), *weights, *others):
        words.append(f"{factors.get(name, name)}={array.dtype.name}:{_layout(array, majors)}")
    words += (f"{roles[label]}.format={encoding.format}" for label, encoding in problem.encodings.items())
    words += (f"{name}.format={encoding.format}" for name, encoding in problem.out_encodings.items())
    words += [f"groups={problem.ragged}"] * bool(problem.groups)
    words += (f"{roles.get(label, label.lower())}.index={index.mode}" for label, index in problem.indices.items())
    return " ".join([*words, *_epilogue_and_controls(problem, factors)])


@key.register
def _conv_key(problem: ConvProblem) -> str:
    """A transposed convolution is the data gradient that has its sizes."""
    shapes, windows, prologue = problem.shapes, problem.windows, problem.prologue
    words = ["conv", problem.direction, *(f"{x}={_joined(getattr(shapes, x))}" for x in ("input", "filter", "output"))]
    steps: dict[str, tuple[int, list[Any]]] = {
        "stride": (1, [x.stride for x in windows]),
        "padding": (0, [x.before if x.before == x.after else f"{x.before}+{x.after}" for x in windows]),
        "dilation": (1, [x.dilation for x in windows]),
        "groups": (1, [problem.groups]),
    }
    words += (f"{name}={_joined(each)}" for name, (usual, each) in steps.items() if set(each) != {usual})
    factors = {"a.scale": prologue.scale, "a.bias": prologue.bias} if prologue else {}
    for name, x in {"a": problem.a, "b": problem.b, **factors, **problem.inputs, **problem.outputs}.items():
        if x:
            indexed = ":indexed" * (x.label in problem.indices)
            words.append(f"{name}={x.array.dtype.name}:{_image_layout(x.array)}{indexed}")
    words += [f"a.activation={prologue.activation}"] if prologue and prologue.activation else []
    words += (f"{name}.format={encoding.format}" for name, encoding in problem.out_encodings.items())
    return " ".join([*words, *_epilogue_and_controls(problem, {})])


@key.register
def _attention_key(problem: AttentionProblem) -> str:
    """A cache's spare pages, its lengths, the scales and the log-sum-exp cost every operator the same."""
    (queries, size, heads, _), (page, _, kv_heads, _) = problem.q.array.shape, problem.k.array.shape
    sizes = {"batch": problem.sequences, "heads": heads, "kv_heads": kv_heads, "queries": queries}
    sizes |= {"keys": problem.capacity, "size": size, "value_size": problem.v.array.shape[1]}
    (before, after, from_the_end), tables = problem.span, problem.tables
    sizes |= {name: n for name, n in (("before", before), ("after", after)) if n < LONGEST}
    words = ["attention", *(f"{name}={n}" for name, n in sizes.items()), *["top_left"] * (not from_the_end)]
    words += [f"page={page}"] if "page_table" in tables else []
    words += (name for name in ("q_offsets", "kv_offsets") if name in tables)
    for name, x in {"q": problem.q, "k": problem.k, "v": problem.v, "out": problem.out}.items():
        order = "row" if name == "out" else "bshd" if 0 < x.array.strides[2] < x.array.strides[0] else "bhsd"
        layout = f"{order}{aligned}" if (aligned := alignment(x.array, 1)) else "strided"
        words.append(":".join([f"{name}={x.array.dtype.name}", layout, *_broadcast(x.array)]))
    if bias := problem.bias and problem.bias.array:
        words.append(":".join([f"bias={bias.dtype.name}", *["strided"] * (bias.strides[1] > 1), *_broadcast(bias)]))
    words += ["dropout"] * bool(problem.seed)
    return " ".join(words + [f"max_sms={problem.controls.max_sms}"] * bool(problem.controls.max_sms))


@key.register
def _fused_key(problem: FusedProblem) -> str:
    words = [problem.FUNCTION, *(f"{axis}={size}" for axis, size in sorted(problem.sizes.items()))]
    words += [f"batch={problem.batches}"] * (problem.batches > 1)
    for name, role in problem.ROLES.items():
        if (x := problem.matrices.get(name)) and role.use == "table":
            words.append(name)
        elif x:
            layout = _image_layout(x.array) if problem.CONVOLVES else _layout(x.array, ("row", "column"))
            words.append(f"{name}={x.array.dtype.name}:{layout}")
        elif name in problem.numbers and role.use == "factor":
            words.append(f"{name}=number")
    words += (f"options.{name}={value}".replace(" ", "") for name, value in _unusual(problem.options))
    return " ".join([*words, *_controls(problem.controls, dict.fromkeys("ab", problem.form.a_kind))])


def _unusual(settings: Any) -> Iterator[tuple[str, Any]]:
    """The fields of a dataclass that do not have their defaults."""
    values = ((field, getattr(settings, field.name)) for field in fields(settings))
    return ((x.name, bool(value) if x.default is False else value) for x, value in values if value != x.default)


def _epilogue_and_controls(problem: GemmProblem | ConvProblem, renamed: Mapping[str, str]) -> Iterator[str]:
    reduces = problem.graph.reduces
    if len(problem.graph.nodes) > 1 or reduces:
        yield f"epilogue={_digest(problem.graph, tuple(renamed.items()))}"
    if problem.merges and reduces:
        yield "merges"
    yield from _controls(problem.controls, problem.kinds)


def _controls(controls: GemmControls, kinds: dict[str, Kind]) -> Iterator[str]:
    default_precision = offer_for(kinds).precisions[0].name
    return (f"{name}={value}" for name, value in _unusual(controls) if value != default_precision)


def _roles(problem: GemmProblem) -> dict[str, str]:
    """By label, what `matmul` calls each operand, and each of their scales that the epilogue applies.

    A larger function, such as `moe`, has labels of its own, and should still find the winners of its products.
    """
    names = ("a", "b") if len(problem.weights) == 1 else ("a", "gate", "up")
    roles = dict(zip(problem.kinds, names, strict=True))
    parts = (name.partition(".") for name in problem.inputs)
    return roles | {f"{owner}.{part}": f"{roles[owner]}.{part}" for owner, _, part in parts if part and owner in roles}


def _layout(matrix: Array, majors: tuple[str, str]) -> str:
    """As "row16": which way it is contiguous, and its alignment in bytes. Then whatever else is special about it."""
    along, down = alignment(matrix, 1), alignment(matrix, 0)
    words = [f"{majors[down > along]}{max(along, down)}" if along or down else "strided"]
    words += _broadcast(matrix)
    if len(matrix.shape) > 3:
        words.append(f"nested{_joined(matrix.shape[2:])}")
    return ":".join(words + ["listed"] * matrix.is_listed)


def _image_layout(array: Array) -> str:
    """As "last16": where its channels come, and its alignment in bytes. Then whatever else is special about it."""
    steps = {axis: stride for axis, stride in enumerate(array.strides) if array.shape[axis] > 1 and stride}
    contiguous = next((axis for axis, stride in steps.items() if stride == 1), None)
    if steps and (contiguous is None or min(steps.values()) < 0):
        return ":".join(["strided", *_broadcast(array)])
    size, is_last = array.dtype.itemsize, contiguous in (None, min(1, len(array.shape) - 1))
    aligned = gcd(ALIGNMENT, array.address, *(stride * size for stride in steps.values() if stride != 1))
    has_gaps = array.reach()[1] > size * prod(array.shape[axis] for axis in steps)
    return ":".join([f"{'last' if is_last else 'first'}{aligned}", *["gaps"] * has_gaps, *_broadcast(array)])


def _broadcast(array: Array) -> list[str]:
    repeated = [axis for axis, stride in enumerate(array.strides) if array.shape[axis] > 1 and not stride]
    return ["broadcast" + "".join(map(str, repeated))] if repeated else []


def _joined(extents: Iterable[object]) -> str:
    return "x".join(map(str, extents))


@lru_cache(maxsize=256)
def _digest(graph: Graph, renamed: tuple[tuple[str, str], ...]) -> str:
    nodes = [(node.function, node.operands, dict(renamed).get(node.detail, node.detail)) for node in graph.nodes]
    outputs = [(output.node, output.reduction) for output in graph.outputs]
    return hashlib.sha256(json.dumps([nodes, outputs]).encode()).hexdigest()[:16]


@lru_cache(maxsize=1)
def _cards(path: Path, stamp: tuple[int, ...]) -> Cards:
    try:
        cards: Cards = read(path)["cards"]
    except ValueError as error:
        warnings.warn(f"{error}. Until then, calls run untuned.", RuntimeWarning, stacklevel=2)
        return {}
    return cards


def _is_cards(cards: Any) -> bool:
    try:
        return all(isinstance(record["operator"], str) for records in cards.values() for record in records.values())
    except (AttributeError, KeyError, TypeError):
        return False


def _unusable(path: Path, fault: str, remedy: str = "Repair it or move it away") -> ValueError:
    return ValueError(
        f"the tuning file {path} {fault}, and is left as it is. {remedy}, or set WARPSMITH_TUNING_FILE to another"
    )
