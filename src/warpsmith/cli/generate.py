"""`warpsmith generate`."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import Annotated, Any

import typer

from ..export import folder, selection, switch, targets, torch_binding
from ..export.jobs import Job, Request, jobs
from ..export.library import Library
from ..operators.verified import COMMAND, NOT_RUN
from ..runtime import nvrtc
from ..tuning.epilogue_text import EpilogueText
from ..tuning.shapes import OPERATIONS, Shape
from ..tuning.workload import name_of
from . import options
from .running import progress_bar, stage

_EXTRAS = "ptx", "cubin", "torch"
_OPERATIONS = ", ".join(kind.exported_as for kind in OPERATIONS.values())
_WHICH, _EPILOGUE = "Which kernels (a list may have commas)", "Epilogue"


def _option(*names: str, metavar: str = "LIST", text: str, panel: str | None = _WHICH) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, rich_help_panel=panel)


@options.taking(options.SPECIAL)
def generate(
    context: typer.Context,
    architectures: Annotated[
        str, _option("--architectures", "-a", text='As in CMake, such as "80;90-real;100f".', panel=None)
    ],
    output_dir: Annotated[
        Path, _option("--output_dir", "--output-dir", "-o", metavar="DIR", text="The folder to write.", panel=None)
    ],
    emit: Annotated[list[str] | None, _option(text="Also write ptx, cubin or torch.", panel=None)] = None,
    prefix: Annotated[str, _option(metavar="NAME", text="Of the library and all its symbols.", panel=None)] = "ws",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would change, and change nothing.")] = False,
    internal: Annotated[bool, typer.Option("--internal", "-i", help="Ignored, as by generate_kernels.py.")] = False,
    operation: Annotated[list[str] | None, _option(text=f"Any of {_OPERATIONS}; some of each by default.")] = None,
    dtype: Annotated[list[str] | None, _option(text="Of A and B: types or formats; bf16 and f16 by default.")] = None,
    b_dtype: Annotated[list[str] | None, _option(text="Of B, where that differs, as in u4_g128_zeros.")] = None,
    out_dtype: Annotated[list[str] | None, _option(text="Of the result, as in ws.matmul.")] = None,
    precision: Annotated[list[str] | None, _option(text="As in ws.matmul, such as tf32.")] = None,
    layout: Annotated[
        list[str] | None, _option(text="Row- or column-major A, B and out, rcr by default; nhwc or nchw; bhsd or bshd.")
    ] = None,
    gather: Annotated[
        bool, typer.Option("--gather", help="Grouped functions pick the rows of A by an index.", rich_help_panel=_WHICH)
    ] = False,
    sized: Annotated[
        list[str] | None,
        _option("--shapes", metavar="FILE", text="Only the best for each shape in it, or for some sizes."),
    ] = None,
    match: Annotated[str | None, _option(metavar="PATTERN", text="Only operators with this in their name.")] = None,
    every: Annotated[
        bool, typer.Option("--all", help="Every configuration that the other options allow.", rich_help_panel=_WHICH)
    ] = False,
    bias: Annotated[
        bool, typer.Option("--bias", help="Add a value for each column.", rich_help_panel=_EPILOGUE)
    ] = False,
    activation: Annotated[list[str] | None, _option(text="As in ws.matmul, such as gelu.", panel=_EPILOGUE)] = None,
    epilogue: Annotated[
        str | None, _option(metavar="TEXT", text='Such as "alpha * accum + c", or a file with a def.', panel=_EPILOGUE)
    ] = None,
    operand: Annotated[
        list[str] | None, _option(text="Its operands, as in alpha=number,bias=n,scale=m:f32.", panel=_EPILOGUE)
    ] = None,
) -> None:
    """Write kernels as a C++ library that stands alone, or as a bundle for Python. It needs no GPU and no toolkit."""
    with _blaming("--architectures"):
        chosen = targets.parse(architectures)
    if unknown := [word for word in _words(emit) if word not in _EXTRAS]:
        options.fail(f"--emit: must be some of {', '.join(_EXTRAS)}, not {unknown[0]!r}")
    if not re.fullmatch(r"[a-z][a-z0-9]*(_[a-z0-9]+)*", prefix) or len(prefix) > 32:
        options.fail(
            f"--prefix: must be up to 32 small letters, digits and underscores, as in my_model, not {prefix!r}"
        )
    with _blaming("--output_dir"):
        folder.earlier_manifest(output_dir)
    compiled = set(_words(emit)) - {"torch"}
    request = Request(prefix, _epilogue(epilogue, _words(operand)), match, every, is_bundle="cubin" in compiled)
    columns = {"operation": operation, "dtype": dtype, "b_dtype": b_dtype, "out_dtype": out_dtype}
    columns |= {"precision": precision, "layout": layout, "activation": activation, "bias": ["yes"] * bias}
    columns |= {"gather": ["yes"] * gather}
    columns |= {name: [text] for name, text in options.given_cells(context, options.SPECIAL).items()}
    asked = {name: _words(given) for name, given in columns.items() if _words(given)}
    work = jobs(request, _shapes(asked, sized, request), [target.arch for target in chosen], are_sized=bool(sized))
    work = _runnable(work, is_default=not (asked or sized))
    for target in chosen if compiled and not dry_run else ():
        nvrtc.require(target.arch)

    with progress_bar() as bar:
        try:
            library = Library(work, chosen, stage(bar, "writing source"))
        except ValueError as error:  # what suits a shape's own strides may not suit every call's
            options.fail(options.as_options(error))
        files = library.sources(with_torch="torch" in _words(emit))
        with _blaming("--output_dir"):
            changes = folder.changes(output_dir, files | dict.fromkeys(library.compilations(compiled)))
        if compiled and not dry_run:
            library.compile(compiled, stage(bar, "compiling"))
    if not dry_run:
        files |= library.compiled
        with _blaming("--output_dir"):
            changes = folder.update(output_dir, files, library.manifest(files))
    unbound = [x.symbol for x in library.functions if "torch" in _words(emit) and not torch_binding.is_bound(x)]
    if unbound:
        typer.echo(f"warpsmith: quantised operands get no torch operator: {', '.join(unbound)}", err=True)
    _report(library, changes, output_dir, dry_run)


def _words(given: Sequence[str] | None) -> list[str]:
    return list(dict.fromkeys(word for text in given or () for word in re.split(r"[;,\s]+", text) if word))


@contextmanager
def _blaming(option: str) -> Iterator[None]:
    try:
        yield
    except (SyntaxError, TypeError, ValueError) as error:
        options.fail(f"{option}: {error}")
    except OSError as error:
        options.fail(f"{option}: {error}", status=1)


def _epilogue(text: str | None, declarations: list[str]) -> EpilogueText | None:
    if text is None:
        if declarations:
            options.fail("--operand: describes an operand of --epilogue, and there is none")
        return None
    with _blaming("--epilogue"):
        if re.fullmatch(r"[^\n]*\.(py|txt)", text):
            text = Path(text).read_text(encoding="utf-8-sig")
        return EpilogueText.parse(text, declarations)


def _shapes(asked: dict[str, list[str]], sized: list[str] | None, request: Request) -> list[Shape]:
    if sized:
        defaults = (options.checked(dict(zip(asked, cells, strict=True))) for cells in product(*asked.values()))
        return list(dict.fromkeys(shape for cells in defaults for shape in options.shapes_in(sized, cells)))
    try:
        return selection.offered(asked, request.every, has_epilogue=request.epilogue is not None)
    except ValueError as error:
        options.fail(options.as_options(error))


def _runnable(work: list[Job], is_default: bool) -> list[Job]:
    """Each job is posed here, so that a bad one stops the command before any work. A default gives way instead."""
    names, kept = set[str](), []
    for job in work:
        try:
            workload = job.workload()
            workload.signature()
        except (TypeError, ValueError, RuntimeError) as error:
            if is_default and job.shape.is_family:  # older cards have no quantised kernels
                continue
            options.fail(f"{job.shape.function_name()}: {options.as_options(error)}")
        names.update(map(name_of, job.operators(workload, job.request.every)))
        kept.append(job)
    options.require_match(sorted(names), work[0].request.match)
    return kept


def _report(library: Library, changes: folder.Changes, where: Path, dry_run: bool) -> None:
    for name in changes.abandoned:
        typer.echo(f"warpsmith: {where / name} is no longer generated, and stays because it has been changed", err=True)
    if dry_run:
        for verb, names in (("write", changes.written), ("remove", changes.removed)):
            typer.echo("".join(f"would {verb} {name}\n" for name in names), nl=False)
    for function in library.functions:
        unproved = f", {len(function.unproved)} of them {NOT_RUN}" * bool(function.unproved)
        typer.echo(f"{function.symbol}: {len(function.operators)} operator(s){unproved}")
    if any(function.unproved for function in library.functions):
        typer.echo(f"A card gets those only after {COMMAND}, which prints what to set {switch.VARIABLE} to")
    kernels = f"{len(library.kernels)} kernel(s) for {', '.join(map(str, library.targets))} in {where}"
    counts = f"{len(changes.written)} written, {len(changes.unchanged)} unchanged, {len(changes.removed)} removed"
    typer.echo(f"{kernels}. Files{' if this were no dry run' * dry_run}: {counts}")
