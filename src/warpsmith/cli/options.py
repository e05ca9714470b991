"""What the commands that deal in shapes take, and the checks that come before any work."""

import inspect
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import fields
from enum import StrEnum
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

from ..errors import DriverError
from ..export import targets
from ..operators import cost, tuned
from ..runtime.cuda import CudaDevice, gpu
from ..runtime.frameworks import Device
from ..runtime.simulator import Simulator
from ..tuning import shape_file, shapes
from ..tuning.shapes import Shape
from ..tuning.store import require_writable
from ..tuning.workload import matches


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


Command = Callable[..., None]
_COLUMNS, _GEOMETRY = "Shapes (a file's own cells come first)", "Convolutions"
_ATTENTION, _FUSIONS = "Attention", "Fusions"


def _column(metavar: str, text: str, panel: str = _COLUMNS) -> dict[str, Any]:
    return {"metavar": metavar, "help": text, "rich_help_panel": panel}


def _flag(text: str, panel: str = _COLUMNS) -> dict[str, Any]:
    return {"help": text, "rich_help_panel": panel, "flag": True}


GEOMETRY = {
    "conv_kind": _column("NAME", "fprop, dgrad, wgrad or transposed; the first by default.", _GEOMETRY),
    "stride": _column("STEPS", "One number, or one for each axis as in 2x1. 1 by default.", _GEOMETRY),
    "padding": _column("STEPS", "Likewise, or `same`. 0 by default.", _GEOMETRY),
    "dilation": _column("STEPS", "Likewise. 1 by default.", _GEOMETRY),
    "output_padding": _column("STEPS", "Likewise, for a transposed convolution.", _GEOMETRY),
    "groups": _column("COUNT", "Of channels. A depthwise convolution has as many as C.", _GEOMETRY),
    "input_scale": _flag("Multiply the input by a value for each channel.", _GEOMETRY),
    "input_bias": _flag("Then add one.", _GEOMETRY),
    "input_activation": _column("NAME", "Then apply this, such as relu.", _GEOMETRY),
}
ATTENTION = {
    "kv_heads": _column("COUNT", "Of keys and values, where they have fewer.", _ATTENTION),
    "value_size": _column("SIZE", "Of a head of values, where that differs.", _ATTENTION),
    "kv_dtype": _column("TYPE", "e4m3 for an fp8 cache.", _ATTENTION),
    "causal": _flag("The last query stands at the last key, and none sees beyond its own.", _ATTENTION),
    "top_left": _flag("Causal, but the first stands at the first.", _ATTENTION),
    "window": _column("KEYS", "Those seen before a query's own; or before and after, as in 128x128.", _ATTENTION),
    "packed": _flag("The sequences lie end to end, with offsets.", _ATTENTION),
    "kv_lengths": _flag("A table gives the keys in use.", _ATTENTION),
    "page": _column("KEYS", "The cache is paged, with so many in a page.", _ATTENTION),
    "dropout": _flag("Drop weights.", _ATTENTION),
    "lse": _flag("Also give each row's log-sum-exp, here or in a matmul_softmax.", _ATTENTION),
}
FUSIONS = {
    "scaled": _flag("Each product has a factor, alpha.", _FUSIONS),
    "top": _column("COUNT", "The greatest scores of a row that are kept. 2 by default.", _FUSIONS),
    "sum_of": _column("NAME", "The operand to sum: a, which is the default, or b.", _FUSIONS),
    "norm": _column("NAME", "layer or rms; the first by default.", _FUSIONS),
    "norm_weight": _flag("Multiply the normed values by one for each column.", _FUSIONS),
    "norm_bias": _flag("Then add one.", _FUSIONS),
    "return_hidden": _flag("Also give what is normed.", _FUSIONS),
    "residual": _flag("Add a whole matrix, or image.", _FUSIONS),
    "hidden_activation": _column("NAME", "Between two chained products, such as relu.", _FUSIONS),
}
SPECIAL = GEOMETRY | ATTENTION | FUSIONS
"""The columns that no plain product has."""
_SHOWN = {
    "operation": _column("NAME", f"One of {', '.join(shapes.OPERATIONS)}; the first by default."),
    "batch": _column("COUNT", "Products in a batch, each with its own A and B."),
    "gather": _flag("A grouped operation picks the rows of A by an index."),
    "dtype": _column("TYPE", "Of A and B: a type, or a format such as nvfp4. bf16 by default."),
    "b_dtype": _column("TYPE", "Of B, where that differs, as in int4_g128 or u4_g64_zeros."),
    "out_dtype": _column("TYPE", "Of the result: a type or a format, as in ws.matmul."),
    "precision": _column("NAME", "As in ws.matmul, such as tf32 for f32."),
    "layout": _column(
        "ABO",
        "Row- or column-major A, B and out. The default, rcr, is x @ weight.T. For images, nhwc or else nchw. "
        "For attention, bhsd or else bshd.",
    ),
    "bias": _flag("Add a value for each column, channel or score."),
    "activation": _column("NAME", "As in ws.matmul, such as gelu."),
    "max_sms": _column("COUNT", "Use no more SMs than this."),
    **SPECIAL,
}
COLUMNS = _SHOWN | {name: {"hidden": True} for name in shapes.COLUMNS if name not in (*_SHOWN, "name")}
"""Each as an option. The hidden ones are the sizes, and the other spellings of CUTLASS's profiler."""


def taking(columns: Mapping[str, dict[str, Any]]) -> Callable[[Command], Command]:
    """Gives a command these further options, which it gets from `cells`."""

    def parameter(name: str, flag: bool = False, **settings: Any) -> inspect.Parameter:
        spellings = [f"--{name.replace('_', '-')}", *[f"--{name}"] * ("_" in name and name not in _SHOWN)]
        option = typer.Option(*spellings, *["--conv_kind"] * (name == "conv_kind"), **settings)
        kind = Annotated[bool, option] if flag else Annotated[str | None, option]
        return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=False if flag else None, annotation=kind)

    def decorate(command: Command) -> Command:
        @wraps(command)
        def run(**given: Any) -> None:
            command(**{name: x for name, x in given.items() if name not in columns})

        own = inspect.signature(command).parameters.values()
        added = [parameter(name, **settings) for name, settings in columns.items()]
        vars(run)["__signature__"] = inspect.Signature([*own, *added])
        run.__annotations__ = command.__annotations__ | {x.name: x.annotation for x in added}
        return run

    return decorate


Shapes = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="SHAPES",
        help="Sizes as MxNxK, MxNxKxGROUPS, for two products MxNxKxP, for a conv2d NxHxWxCxKxRxS, or for attention "
        "BATCHxHEADSxQUERIESxKEYSxSIZE; or CSV files of shapes. CUTLASS's --m, --n, --h, --pad_h and so on work too.",
    ),
]
Match = Annotated[
    str | None, typer.Option(metavar="PATTERN", help="Only operators with this in their name; * is anything.")
]
Architecture = Annotated[
    str | None,
    typer.Option("--architecture", "-a", metavar="SM", help="Such as 100 or 120f. By default the GPU's, or else 90a."),
]
Every = Annotated[bool, typer.Option("--all", help="Add the operators that only tuning picks.")]
Printed = Annotated[Format, typer.Option("--format", help="How to print the results.")]
Output = Annotated[
    list[Path] | None, typer.Option("--output", "-o", metavar="FILE", help="Also write them to a .csv or .json file.")
]


def fail(message: object, status: int = 2) -> NoReturn:
    typer.echo(f"warpsmith: {message}", err=True)
    raise typer.Exit(status)


def cells(context: typer.Context) -> dict[str, str]:
    """The options that are columns of a shape, and were given."""
    return checked(given_cells(context, COLUMNS))


def given_cells(context: typer.Context, columns: Collection[str]) -> dict[str, str]:
    return {name: str(x) for name in columns if (x := context.params[name]) not in (None, False)}


def checked(given: dict[str, str]) -> dict[str, str]:
    try:
        shapes.values(given)
    except ValueError as error:
        fail(as_options(error))
    return given


def read_shapes(texts: Sequence[str] | None, context: typer.Context) -> list[Shape]:
    """Each is known to have an operator."""
    given = cells(context)
    if not texts and not has_sizes(given):
        command = " ".join(filter(None, (context.info_name, context.params.get("part"))))
        named = f" --operation {given['operation']}" if "operation" in given else ""
        fail(f"give sizes or a file of shapes, as in `warpsmith {command} {shapes.operation(given).sample}{named}`")
    return shapes_in(texts, given) if texts else [_from_cells("", given)]


def has_sizes(given: Mapping[str, str]) -> bool:
    return any(size in given for size in shapes.operation(given).sizes())


def shapes_in(texts: Sequence[str], defaults: dict[str, str]) -> list[Shape]:
    found = []
    for text in texts:
        if re.fullmatch(r"[-+0-9xX, ]+", text) and not Path(text).is_file():
            found.append(_from_sizes(text, defaults))
            continue
        try:
            table = shape_file.read(Path(text), defaults)
        except ValueError as error:
            fail(error if Path(text).exists() else f"{error}, or give sizes as in 4096x4096x4096")
        if table.ignored:
            own = dict.fromkeys(field.name for shape in table.shapes for field in fields(shape))
            ignored, known = ", ".join(map(repr, table.ignored)), ", ".join(["operation", *own])
            typer.echo(f"warpsmith: {text}: ignoring {ignored}; the columns are {known}", err=True)
        found += table.shapes
    return list(dict.fromkeys(found))


def check_outputs(option: str, paths: Sequence[Path], suffixes: Sequence[str], inputs: Sequence[str] | None) -> None:
    precious = {Path(text).resolve(): "a file of shapes" for text in inputs or ()}
    precious[tuned.location().resolve()] = "the tuning file"
    for path in paths:
        if path.suffix.lower() not in suffixes:
            fail(f"{option}: {str(path)!r} must end in {' or '.join(suffixes)}")
        if path.resolve() in precious:
            fail(f"{option}: {str(path)!r} is {precious[path.resolve()]}, and would be lost; name another file")
        try:
            require_writable(path.resolve())
        except OSError as error:
            fail(f"{option}: cannot write {str(path)!r} ({error.strerror}); name a file in a writable folder")


def require_match(names: Collection[str], pattern: str | None) -> None:
    if not any(matches(name, pattern) for name in names):
        fail("\n  ".join([f"--match: {pattern!r} is in none of these names:", *names]))


def first_gpu() -> CudaDevice:
    """Raises DriverError or ValueError if there is none that our kernels run on."""
    gpu(0).arch  # noqa: B018 (it refuses a card that is too old)
    return gpu(0)


def any_device(architecture: str | None = None) -> Device:
    """The simulator gets the operators that an H100 would, or a verified card of that `architecture`."""
    if architecture is not None:
        try:
            first, *others = targets.parse(architecture)
        except ValueError as error:
            fail(f"--architecture: {error}")
        if others:
            fail(f"--architecture: takes one, not {architecture!r}")
        return Simulator(cost.H100.sms, arch=first.arch)
    try:
        return first_gpu()
    except (DriverError, ValueError):
        return Simulator(cost.H100.sms)


def require_gpu(command: str) -> CudaDevice:
    try:
        return first_gpu()
    except (DriverError, ValueError) as error:
        fail(
            f"`{command}` times kernels, which needs a GPU, and {str(error).split('. ')[0]}. "
            "Without one, `warpsmith list` shows the operators for a shape, and `ws.warm_up` compiles them",
            status=1,
        )


def _from_sizes(text: str, defaults: dict[str, str]) -> Shape:
    kind = shapes.operation(defaults)
    names, sizes = kind.sizes(), re.split(r"[xX,]", text.replace(" ", ""))
    if len(sizes) != len(names):
        others = [x.operation for x in shapes.OPERATIONS.values() if x.made_for and len(x.sizes()) == len(sizes)]
        advice = f"; or add --operation {' or '.join(others)}" * bool(others)
        fail(f"{text!r} must be {'x'.join(map(str.upper, names))} for {kind.noun()}, as in {kind.sample}{advice}")
    for name in (name for name in names if name in defaults):
        fail(f"--{name}: {text!r} has that size too; leave out one of them")
    return _from_cells(f"{text}: ", defaults | dict(zip(names, sizes, strict=True)))


def _from_cells(culprit: str, given: dict[str, str]) -> Shape:
    try:
        shape = shapes.parse(given)
        shape.workload(Simulator())
    except (TypeError, ValueError) as error:
        fail(f"{culprit}{as_options(error)}")
    return shape


def as_options(error: Exception) -> str:
    """The library blames its own arguments, and these are their names here."""
    return re.sub(r"`(\w+)`", lambda x: f"--{x[1].replace('_', '-')}" if x[1] in _SHOWN else x[0], str(error))
