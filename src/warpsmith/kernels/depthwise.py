"""Depthwise convolutions, by FMA. Nothing is summed across channels, so tensor cores would multiply mostly zeros."""

from collections.abc import Callable, Iterator, Mapping
from itertools import product

from ..dtypes import DType, f32
from ..lang import (
    Divisor,
    Tensor,
    Value,
    Variable,
    join,
    launch,
    loop,
    maximum,
    minimum,
    registers,
    resident_blocks,
    shared,
    sync_block,
    thread_index,
    variable,
    wait_for_previous_kernel,
)
from ..parts import Quantized, Unfolded
from ..parts.epilogue import Graph
from ..parts.epilogue.part import evaluate
from ..parts.stencil import THREADS, Grid, Link, Patch, Runs, Stencil
from ..parts.unfolded import Place

_SUMMED_BYTES = 160
"""Of each thread's sums, what a block adds up at once in shared memory."""


def depthwise(
    stencil: Stencil,
    graph: Graph,
    working: DType,
    source: Unfolded,
    weights: Unfolded,
    inputs: Mapping[str, Unfolded | Value],
    outputs: Mapping[str, Unfolded | Quantized],
) -> None:
    """The forward convolution or its data gradient, which differ only in their stencils."""
    grid, vector = Grid(stencil, source), stencil.vector
    walkers = minimum(grid.turns, maximum(resident_blocks() // grid.bands.value, 1))
    launch(blocks=walkers * grid.bands.value, threads=THREADS, blocks_per_sm=stencil.blocks_per_sm)
    wait_for_previous_kernel()
    taps, sources = _own_filter(stencil, grid, weights), _source_reader(stencil, grid, source)
    arrays = {name: x for name, x in inputs.items() if isinstance(x, Unfolded)}
    by_channel = {
        name: Runs(x, Place(0, {}, True), grid.channel, vector).load(0).named(name)
        for name, x in arrays.items()
        if set(x.rule.axes) <= set("cg")
    }
    types = {name: f32 if isinstance(x, Quantized) else x.dtype for name, x in outputs.items()}

    for patch in grid.patches():
        sums = [registers(stencil.accumulator, vector, fill=0) for _ in range(stencil.pixels)]
        for values, links in sources(patch):
            for link in links:
                sums[link.pixel] += values * taps[link.tap]
        read = {name: patch.runs(x) for name, x in arrays.items() if name not in by_channel}
        stores = [patch.storer(outputs[output.name]) for output in graph.outputs]
        loaded = [{name: x.load(pixel) for name, x in read.items()} for pixel in range(stencil.pixels)]
        for pixel, (total, own) in enumerate(zip(sums, loaded, strict=True)):
            results = evaluate(graph, [total.get()], {**inputs, **by_channel, **own}, working, types)  # type: ignore[dict-item]
            for result, store in zip(results, stores, strict=True):
                store(pixel, result)


def depthwise_wgrad(stencil: Stencil, source: Unfolded, gradient: Unfolded, planes: Tensor) -> None:
    """Each block's sums over its own patches go to one of the (tap, channel, walker) `planes`, for `add_planes`."""
    grid = Grid(stencil, source)
    launch(blocks=planes.shape[2] * grid.bands.value, threads=THREADS, blocks_per_sm=stencil.blocks_per_sm)
    wait_for_previous_kernel()
    sources = _source_reader(stencil, grid, source)
    sums = [registers(stencil.accumulator, stencil.vector, fill=0) for _ in range(stencil.taps)]
    for patch in grid.patches():
        runs = patch.runs(gradient)
        pixels = [runs.load(pixel).to(stencil.accumulator) for pixel in range(stencil.pixels)]
        for values, links in sources(patch):
            for link in links:
                sums[link.tap] += values * pixels[link.pixel]
    _add_rows(stencil, grid, sums, planes.plane(grid.walker))


def _source_reader(
    stencil: Stencil, grid: Grid, source: Unfolded
) -> Callable[[Patch], Iterator[tuple[Value, list[Link]]]]:
    """A function that gives a patch's sources, after the prologue, each with its links."""
    prologue = source.prologue and source.prologue.fetch(grid.channel, 0, stencil.vector, True)

    def sources(patch: Patch) -> Iterator[tuple[Value, list[Link]]]:
        runs = patch.runs(source)
        for point, links in stencil.by_source():
            stored = runs.load(point)
            values = (prologue(stored) if prologue else stored).to(stencil.accumulator)
            yield runs.or_zeros(point, values) if prologue else values, links

    return sources


def _own_filter(stencil: Stencil, grid: Grid, weights: Unfolded) -> list[Value]:
    """This thread's channels of each tap. A filter is stored taps first, so the block turns it in shared memory."""
    band, vector = stencil.lanes * stencil.vector, stencil.vector
    turned = shared(stencil.accumulator, (band, stencil.taps))
    elements = [thread_index() + i for i in range(0, band * stencil.taps, THREADS)]
    places = [divmod(element, stencil.taps) for element in elements]
    loaded = [weights.load(weights.place(0, tap) + weights.place(1, grid.first_channel + c)) for c, tap in places]
    for (channel, tap), value in zip(places, loaded, strict=True):
        turned.store((channel, tap), value.to(turned.dtype), where=channel < band)
    sync_block()
    width = min(vector, 16 // turned.dtype.itemsize)
    return [
        join(turned.load((grid.lane * vector + i, tap), width) for i in range(0, vector, width))
        for tap in range(stencil.taps)
    ]


def _add_rows(stencil: Stencil, grid: Grid, sums: list[Variable], plane: Tensor) -> None:
    """Over the block's rows of threads, in order, and a few taps at a time."""
    vector, element = stencil.vector, stencil.accumulator
    together, width = (
        min(_SUMMED_BYTES // (vector * element.itemsize), stencil.taps),
        min(vector, 16 // element.itemsize),
    )
    gathered, band = shared(element, (THREADS * vector, together)), Divisor(grid.lanes.value * vector)
    for first in range(0, stencil.taps, together):
        if first:
            sync_block()
        own = sums[first : first + together]
        for (tap, values), i in product(enumerate(own), range(vector // width)):
            gathered.store((thread_index() * vector + i * width, tap), values.chunk(i, width))
        sync_block()
        for item in loop(thread_index(), band.value * len(own), THREADS):
            which, channel = divmod(item, band)
            total = variable(0, element)
            for row in loop(0, grid.rows):
                total += gathered[row * band.value + channel, which]
            channel = grid.first_channel + channel
            plane.store((first + which, channel), total, where=channel < plane.shape[1])
