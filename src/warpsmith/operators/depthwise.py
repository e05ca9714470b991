"""The operators that run a depthwise convolution directly."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from math import prod
from typing import Any

from ..arch import WARP, Arch
from ..kernels.add_planes import Team, add_planes
from ..kernels.depthwise import depthwise, depthwise_wgrad
from ..lang import ScalarType, TensorType, ceil_div
from ..parts import PersistentScheduler
from ..parts.epilogue.part import working_type
from ..parts.precision import INT4
from ..parts.stencil import THREADS
from . import cost
from .builtin import described
from .builtin_conv import BuiltinConv, ConvDesignMetadata
from .conv_arguments import ConvArguments
from .conv_problem import ConvProblem
from .forms import Form
from .geometry import Direction
from .metadata import EpilogueMetadata
from .mma import SimtFma
from .plans import Launches, Passed, Targets
from .quantized_outputs import passed_output
from .stencils import MAX_POINTS, Footprint, Patching, most_taps
from .symbols import maximum, minimum, typical

_OLDEST = 75
FOOTPRINTS = Footprint(4, 2, 4, lanes=64), Footprint(8, 1, 1, lanes=1)
"""For channels that are last, and first."""
FURTHER = Footprint(2, 4, 4, lanes=64), Footprint(4, 4, 2, lanes=64), Footprint(4, 2, 1, lanes=1)
"""Tuning tries these too."""

_INSTRUCTIONS = 180.0
"""Of one SM's threads, to the nanosecond."""
_SECTORS = 1.7
"""That its L1 looks up in a nanosecond, if each is in a line of its own."""


@dataclass(unsafe_hash=True, kw_only=True)
class DepthwiseDesignMetadata(ConvDesignMetadata):
    """The `tile_shape` is a thread's: a patch's height and width, and its channels."""

    footprint: Footprint


class DepthwiseConv(BuiltinConv):
    """A convolution with a filter of its own for each channel, on any card. Its products are exact."""

    supported_args_type = ConvArguments
    designed_for_min_cc = _OLDEST
    design: DepthwiseDesignMetadata

    @classmethod
    def of_form(
        cls, form: Form, direction: Direction, epilogue: EpilogueMetadata | None, cc: int | None, every: bool
    ) -> list[BuiltinConv]:
        footprints = () if form.precision is INT4 else FOOTPRINTS + FURTHER * every
        return [_operator(x, form, direction, epilogue) for x in footprints]

    def objection(self, problem: ConvProblem) -> str | None:
        (features, channels, *taps), most = problem.shapes.filter, most_taps(self.design.form.precision.accumulator)
        if (features, channels) != (problem.groups, 1):
            return f"the filter is {problem.shapes.filter} with groups={problem.groups}, which is not depthwise"
        if prod(taps) > most:
            return f"it keeps up to {most} taps in registers, and the filter has {prod(taps)}"
        if problem.direction == "dgrad" and (pixels := prod(x.stride for x in problem.windows)) > MAX_POINTS // 2:
            return f"a thread computes all pixels between two strides, and here there are {pixels}"
        if problem.out_format and (reason := self._objection_to_blocks(problem)):
            return reason
        return "it has no reductions" if problem.reduces else None

    def _objection_to_blocks(self, problem: ConvProblem) -> str | None:
        if problem.direction == "wgrad":
            return "it quantises only images"
        stencil = self._patching(problem).stencil
        is_held = stencil.vector > 1 and stencil.sharers <= min(stencil.lanes, WARP)
        return None if is_held else "its warps cannot hold whole blocks of the result"

    def _patching(self, problem: ConvProblem) -> Patching:
        key = self.design.footprint, self.design.form.precision.accumulator
        return problem.remembered(key, lambda: Patching(problem, *key))

    def _instructions(self, problem: ConvProblem) -> tuple[int, int, int]:
        """The threads' patches in all, and for each its arithmetic and its accesses."""
        patching = self._patching(problem)
        stencil = patching.stencil
        points = len({link.source for link in stencil.links}) + stencil.pixels
        patches = prod(patching.counts) * ceil_div(patching.channels, stencil.vector)
        return patches, (len(stencil.links) + points) * stencil.vector + 4 * points + 40, points

    def _seconds(self, problem: ConvProblem, card: cost.Card) -> float:
        (patches, instructions, accesses), array = self._instructions(problem), problem.a.array
        moved = (prod(problem.shapes.input) + prod(problem.shapes.output)) * array.dtype.itemsize
        lane_stride = array.strides[1 if self.design.footprint.lanes > 1 else -1]
        scattered = patches * accesses / _SECTORS * (abs(typical(lane_stride)) != 1)
        busy = (patches * instructions / _INSTRUCTIONS + scattered) / card.sms
        return (cost.RATES.launch + cost.slowest(busy, moved / card.bandwidth / 0.9, sharpness=3)) / 1e9

    def _simulated_seconds(self, problem: ConvProblem) -> float:
        patches, instructions, _ = self._instructions(problem)
        return patches * instructions * 3e-7

    def _launches(self, problem: ConvProblem, card: Arch, sms: int, earlier: Launches | None = None) -> Launches:
        patching, launches, graph = self._patching(problem), Launches(Targets(card, card), earlier), problem.graph
        stencil, source, is_wgrad = patching.stencil, patching.source().passed(), problem.direction == "wgrad"
        working = working_type(stencil.accumulator, (x.array.dtype for x in problem.outputs.values()))
        seen = patching.filter if is_wgrad else patching.image
        inputs: dict[str, Any] = {name: seen(x).without_repeats().passed() for name, x in problem.inputs.items()}
        inputs |= {name: Passed(ScalarType(working), slot) for name, slot in problem.scalars.items()}
        outputs = {
            name: passed_output(x, encoding, patching.places(x))
            if (encoding := problem.out_encodings.get(name))
            else seen(x).passed()
            for name, x in problem.outputs.items()
        }
        if not is_wgrad:
            weights = patching.filter(problem.b).passed()
            launches.add(depthwise, stencil, graph, working, source, weights, inputs, outputs)
            return launches

        shape = stencil.taps, patching.channels, (walkers := _walkers(patching, sms))
        sums = launches.scratch("planes", stencil.accumulator, shape, (1, 0, 2))
        planes = Passed(TensorType(stencil.accumulator, "mnl", "n"), sums)
        launches.add(depthwise_wgrad, stencil, source, patching.image(problem.b).passed(), planes)
        launches.add(add_planes, Team.for_planes(typical(walkers)), graph, {}, working, {"b": planes}, inputs, outputs)
        return launches


def _walkers(patching: Patching, sms: int) -> int:
    """The blocks that share a band of channels: as many as fill the card, if there is work for them."""
    stencil = patching.stencil
    band = minimum(patching.channels, stencil.lanes * stencil.vector)
    turns = ceil_div(prod(patching.counts) * band, THREADS * stencil.vector)
    return maximum(minimum(sms * stencil.blocks_per_sm // stencil.bands(patching.channels), turns), 1)


@lru_cache(maxsize=1024)
def _operator(footprint: Footprint, form: Form, direction: Direction, epilogue: EpilogueMetadata | None) -> BuiltinConv:
    design = DepthwiseDesignMetadata(
        mma_instruction_type=SimtFma,
        tile_shape=footprint[:3],
        cluster_shape=(1, 1, 1),
        form=form,
        scheduler=PersistentScheduler,
        direction=direction,
        footprint=footprint,
    )
    traits = [f"lanes{footprint.lanes}", f"blocks{footprint.blocks_per_sm}"]
    return DepthwiseConv(described(DepthwiseConv, "depthwise_conv", str(_OLDEST), design, traits, epilogue))
