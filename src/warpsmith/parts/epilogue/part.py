"""The part that runs an epilogue's graph on each fragment of the accumulator."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ...dtypes import DType, boolean, f32, f64
from ...lang import Tensor, Value, constant, join, math, scheduling_fence, tma
from ...layout import Layout
from ..indexed import Indexed, unwrapped
from ..quantized import Quantized
from ..region import Accumulator, Fragment, Index, Region
from ..stores import Staging, TmaStore, store_for
from .functions import FUNCTIONS, REDUCTIONS
from .graph import Graph, Node
from .quantized_store import QuantizedStore
from .reductions import PartialStore
from .sources import TensorSource
from .summaries import Summarized, SummaryStore


def working_type(accumulator: DType, outputs: Iterable[DType]) -> DType:
    """What an epilogue computes in. f32 could not hold every int32, so wide integer results go by way of f64."""
    wide = any(output is f64 or (output.is_integer and output.width >= 32) for output in outputs)
    return f64 if accumulator is f64 or (accumulator.is_integer and wide) else f32


class Evaluator:
    """An epilogue with no sinks. Its sources are scalars, and tensors that broadcast to (M, N, batch).

    For each region: `prefetch` before the mainloop, `preload` while its last MMAs run, then take the `results`.
    """

    def __init__(
        self,
        graph: Graph,
        inputs: Mapping[str, Tensor | Indexed | Value],
        types: Mapping[str, DType],
        width: int,
        working: DType,
    ) -> None:
        self.graph, self.types, self.width, self.working = graph, types, width, working
        self.scalars = {name: x for name, x in inputs.items() if isinstance(x, Value)}
        self.sources = {name: TensorSource(x) for name, x in inputs.items() if not isinstance(x, Value)}
        self.preloaded: dict[str, Value] = {}

    def prefetch(self, region: Region) -> None:
        for source in self.sources.values():
            source.prefetch(region)

    def preload(self, region: Region, spare_registers: int) -> None:
        """Load the whole region of as many operands as fit, smallest first. The rest come a fragment at a time."""
        spare_registers -= self.width // 2 * (len(self.types) - 1)
        if sum(source.registers(region) for source in self.sources.values()) > spare_registers:
            fragment = region._replace(columns=self.width, slabs=1)
            spare_registers -= sum(source.registers(fragment) for source in self.sources.values())
        for name, source in sorted(self.sources.items(), key=lambda entry: entry[1].registers(region)):
            spare_registers -= source.registers(region)
            if spare_registers >= 0:
                self.preloaded[name] = source.load(region)

    def results(self, accumulator: Accumulator) -> Iterator[tuple[Index, Index, Region, Iterator[Value]]]:
        """A traced loop over fragments: each one's slab, its piece of that, its region and the graph's outputs."""
        whole = accumulator.region
        for slab, piece in whole.pieces(self.width):
            scheduling_fence()  # one piece at a time, so that its store runs under the next one's arithmetic
            region, inputs = whole.piece(slab, piece, self.width), dict(self.scalars)
            for name, source in self.sources.items():
                if name in self.preloaded:
                    inputs[name] = source.fragment(self.preloaded[name], whole, slab, piece, self.width).named(name)
                else:
                    inputs[name] = source.fragment(source.load(region), region, 0, 0, self.width).named(name)
            products = accumulator.fragments(slab, piece, self.width)
            yield slab, piece, region, evaluate(self.graph, products, inputs, self.working, self.types)


class Epilogue(Evaluator):
    """It takes the results to sinks: stores, reductions and summaries.

    A reduction's entry in `outputs` is the tensor of its partial results, and its entry in `reduced` the axes that it
    folds. Without `staging`, which needs TMA, each lane stores its own elements. `ragged` is the scheduler's.
    """

    def __init__(
        self,
        graph: Graph,
        inputs: Mapping[str, Tensor | Indexed | Value],
        outputs: Mapping[str, Tensor | Indexed | Quantized | Summarized],
        reduced: Mapping[str, str],
        extent: tuple[Value, Value],
        width: int,
        working: DType,
        staging: Staging | None = None,
        ragged: str = "",
    ) -> None:
        types = {
            name: f32 if isinstance(x, Quantized | Summarized) else unwrapped(x)[0].dtype for name, x in outputs.items()
        }
        super().__init__(graph, inputs, types, width, working)
        self.maps: list[tma.TensorMap] = []

        def sink(name: str, out: Any, reduction: str | None) -> Any:
            if isinstance(out, Summarized):
                return SummaryStore(out, extent, out.matrix and sink(name, out.matrix, None).store)
            if reduction:
                return PartialStore(out, REDUCTIONS[reduction], reduced[name], extent)
            store = QuantizedStore(out) if isinstance(out, Quantized) else store_for(out, width, staging, ragged)
            self.maps += [store.map] if isinstance(store, TmaStore) else []
            return store

        self.sinks = [sink(name, outputs[name], reduction) for name, _, reduction in graph.outputs]

    def store(self, accumulator: Accumulator) -> None:
        for _, _, region, results in self.results(accumulator):
            for result, sink in zip(results, self.sinks, strict=True):
                sink.store(Fragment(result, region))


def evaluate(
    graph: Graph, products: list[Value], inputs: Mapping[str, Value], working: DType, types: Mapping[str, DType]
) -> Iterator[Value]:
    """Each output, as long as a product and `ready_for` its type."""
    is_narrow = all(dtype.width == 16 and dtype.is_float for dtype in types.values())

    def typed(value: Value, is_condition: bool) -> Value:
        if not is_condition:
            return value.to(working)
        return value if value.dtype is boolean else value.to(working) != 0

    def visit(node: Node, operands: list[Any]) -> Value:
        match node.function:
            case "accumulator":
                return products[int(node.detail)]
            case "input":
                return inputs[node.detail]
            case "constant":
                return constant(float.fromhex(node.detail), working)
        function = FUNCTIONS[node.function]
        special = function.for_f64 if working is f64 else function.for_16_bits if is_narrow else None
        return (special or function.device)(*(typed(x, i < function.conditions) for i, x in enumerate(operands)))

    results = graph.evaluate(visit)
    for name, node, _ in graph.outputs:
        yield ready_for(types[name], _spread(results[node], len(products[0]))).named(name)


def ready_for(dtype: DType, value: Value) -> Value:
    """A result in a form that `.to(dtype)` takes to the nearest value of that type, saturating if it is an integer."""
    if value.dtype is dtype or dtype is boolean:
        return value
    wide = value.dtype is f64 or (dtype.width >= 32 and dtype is not f32)
    real = value.to(f64 if wide and value.dtype is not f32 else f32)
    return math.rint(real) if dtype.is_integer and value.dtype.is_float else real


def _spread(value: Value, length: int) -> Value:
    return value if value.is_array else join([value]).view(Layout(length, 0))
