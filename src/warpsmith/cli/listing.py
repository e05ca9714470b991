"""`warpsmith list`."""

from dataclasses import asdict
from typing import Annotated, Any

import typer

from .. import dtypes
from ..operators import offers, tuned, verified
from ..operators.discovery import get_operators
from ..operators.encodings import FormatConstraints
from ..runtime.frameworks import Device
from ..tuning import kinds, report
from ..tuning.report import Row
from ..tuning.shapes import Shape, values
from ..tuning.workload import matches, name_of
from . import options
from .running import aligned

_OPERANDS = {"dtype": "A", "b_dtype": "B", "out_dtype": "out"}


@options.taking(options.COLUMNS)
def list_operators(
    context: typer.Context,
    shapes: options.Shapes = None,
    match: options.Match = None,
    every: options.Every = False,
    architecture: options.Architecture = None,
    winners: Annotated[bool, typer.Option("--tuned", help="List the winners that tuning has saved.")] = False,
    printed: options.Printed = options.Format.table,
) -> None:
    """List the operators: all of them, or those for some shapes, best first by the cost model. It needs no GPU."""
    given = options.cells(context)
    if winners:
        if shapes or given or every or architecture is not None:
            options.fail("--tuned: lists the whole tuning file, and goes only with --match and --format")
        rows = _winners()
    elif shapes or options.has_sizes(given):
        found, device = options.read_shapes(shapes, context), options.any_device(architecture)
        rows = [row for shape in found for row in _ranked(shape, device, every, printed)]
    elif unusable := [*(name for name in given if name not in _OPERANDS), *["all"] * every]:
        options.fail(f"--{unusable[0].replace('_', '-')}: needs a shape, as in `warpsmith list 4096x4096x4096`")
    else:
        rows = _catalogue(values(given), None if architecture is None else options.any_device(architecture).arch.name)

    rows = [row for row in rows if matches(row["operator"], match)]
    if not rows and given and not (shapes or options.has_sizes(given)):
        typer.echo("warpsmith: only common types are listed without a shape; give one, as in 16x4096x4096", err=True)
    elif not rows:
        empty = f"no winners in {tuned.location()}" if winners else "no operators"
        typer.echo(f"warpsmith: there are {empty}{' for these options' * bool(given or match)}", err=True)
    if printed is not options.Format.table:
        typer.echo(report.FORMATS[printed](rows), nl=False)
    elif rows:
        lines = [list(rows[0]), *([_text(cell) for cell in row.values()] for row in rows)]
        typer.echo(aligned(lines, left=range(len(rows[0]))), nl=False)


def _catalogue(wanted: dict[str, Any], target: str | None) -> list[Row]:
    """`dtype` alone asks only about A."""
    rows, halves = [], (dtypes.bf16, dtypes.f16)
    names = {column: {offers.name(kinds.kind(text, half)) for half in halves} for column, text in wanted.items()}
    for operator in get_operators(target_sm=target):
        metadata = operator.metadata
        types = {column: _kind(metadata.operands, name) for column, name in _OPERANDS.items()}
        if all(types[column] in allowed for column, allowed in names.items()):
            targets = " ".join(f"sm_{target}" for target in metadata.supported_targets)
            rows.append(
                {"operator": metadata.operator_name, **types, "targets": targets, "note": verified.note(operator)}
            )
    return rows


def _ranked(shape: Shape, device: Device, every: bool, printed: options.Format) -> list[Row]:
    workload = shape.workload(device)
    chosen = workload.chosen()
    operators = {name_of(operator): operator for operator in (*workload.operators(every), chosen)}
    columns = (
        {"shape": str(shape)} if printed is options.Format.table else {"operation": shape.operation, **asdict(shape)}
    )
    return [
        {
            **columns,
            "operator": name,
            "estimated_us": round(operator.seconds(workload.problem, device) * 1e6, 1),
            "chosen": name == name_of(chosen),
            "note": verified.note(operator),
        }
        for name, operator in operators.items()
    ]


def _winners() -> list[Row]:
    try:
        cards = tuned.read(tuned.location())["cards"]
    except ValueError as error:
        options.fail(error, status=1)
    return [
        {"card": card, "problem": key, "operator": record["operator"], "microseconds": record.get("microseconds")}
        for card, records in cards.items()
        for key, record in records.items()
    ]


def _kind(operands: Any, name: str) -> str | None:
    """A third party's operands need not have one."""
    operand = getattr(operands, name, None)
    if isinstance(operand, FormatConstraints):
        return str(operand.format)
    found = getattr(operand, "dtype", None)
    return found and dtypes.dtype(found).name


def _text(cell: Any) -> str:
    return "yes" if cell is True else "" if cell is None or cell is False else str(cell)
