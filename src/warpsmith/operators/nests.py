"""A convolution as a nest of loops, each of which moves through its patches, its filter and its image.

The image is the output, or in a data gradient the input. An image's axes are "c" and "g" for a channel and its group,
"whd" and "n". A filter's are "k" for the channel that the image has, "c" for the one that the patches have, "g",
and "xyz" for its taps.
"""

from dataclasses import dataclass, field
from math import gcd, prod
from typing import Literal, NamedTuple, cast

from ..lang import ceil_div
from ..parts.conv_loaders import SPATIAL, HaloLoader
from ..parts.unfolded import Digit, Step
from .geometry import Window

TAPS = "xyz"
Role = Literal["patches", "filter", "image"]
Moves = dict[str, Step]


class Loop(NamedTuple):
    digit: Digit
    patches: Moves = {}  # noqa: RUF012 (never changed)
    filter: Moves = {}  # noqa: RUF012
    image: Moves = {}  # noqa: RUF012


def fixed(name: str, extent: int) -> Digit:
    return Digit(name, extent, is_fixed=True)


@dataclass
class Nest:
    """image[pixels, features] is the sum over `depth` of patches[pixels, depth] * filter[features, depth]."""

    pixels: list[Loop] = field(default_factory=list)
    features: list[Loop] = field(default_factory=list)
    depth: list[Loop] = field(default_factory=list)
    phases: list[Loop] = field(default_factory=list)
    batch: list[Loop] = field(default_factory=list)
    """Each is in order, fastest first. A GEMM's batch is the phases and then this."""
    origins: dict[Role, dict[str, int]] = field(default_factory=lambda: {"patches": {}, "filter": {}, "image": {}})

    def modes(self, role: Role) -> tuple[tuple[Digit, ...], ...]:
        rows, columns = (
            self.features if role == "filter" else self.pixels,
            self.features if role == "image" else self.depth,
        )
        return tuple(_digits(loops, role) for loops in (rows, columns, self.phases + self.batch))

    @property
    def taps(self) -> tuple[tuple[int, ...], ...]:
        """As a `PhaseScheduler` takes them."""
        return tuple(loop.digit.counts for loop in self.depth if loop.digit.phase)

    def channels(self, pitch: int, features: int, groups: int) -> None:
        """`pitch` may be more than there are channels."""
        self.depth.append(Loop(Digit("c", pitch), {"c": 1}, {"c": 1}))
        self.features.append(Loop(Digit("k", features), filter={"k": 1}, image={"c": 1}))
        self.batch.append(Loop(Digit("g", groups), {"g": 1}, {"g": 1}, {"g": 1}))

    def merged_channels(self, channels: int, features: int, groups: int, together: int, strip: int) -> None:
        """So many groups run `together` as one, with a block-diagonal filter, whose axis "e" has extent 1.

        Groups that do not exist fill up the last `strip` of their channels.
        """
        unit = strip // gcd(strip, channels)
        self.channels(channels, features, groups // together)
        self.depth.append(Loop(fixed("i", ceil_div(together, unit) * unit), {"c": channels}, {"e": -1}))
        self.features.append(Loop(fixed("j", together), filter={"g": 1, "e": 1}, image={"c": features}))
        self.batch[-1] = self.batch[-1]._replace(filter={"g": together})

    def forward(self, axis: int, window: Window, outputs: int) -> None:
        along, tap = SPATIAL[axis], TAPS[axis]
        self.pixels.append(Loop(Digit(along, outputs), {along: window.stride}, image={along: 1}))
        self.depth += [Loop(fixed(tap, window.size), {along: window.dilation}, {tap: 1})] * (window.size > 1)
        self.origins["patches"][along] = -window.before

    def backward(self, axis: int, window: Window, inputs: int) -> None:
        """The inputs that lie alike between two strides are a phase, and meet only every so-manyth tap."""
        (size, stride, dilation, before, _), along, tap = window, SPATIAL[axis], TAPS[axis]
        met = [[t for t in range(size) if (phase + before - t * dilation) % stride == 0] for phase in range(stride)]
        starts = {phase: (phase + before - own[-1] * dilation) // stride for phase, own in enumerate(met) if own}
        first, common = min(starts.values()), gcd(stride, dilation)
        self.pixels.append(Loop(Digit(along, ceil_div(inputs, stride)), {along: 1}, image={along: stride}))
        self.origins["patches"][along], counts = first, tuple(map(len, met))
        taps = Loop(fixed(tap, max(counts)), {along: dilation // common}, {tap: -stride // common})
        if stride == 1:
            self.depth += [taps] * (size > 1)
            self.origins["filter"][tap] = size - 1
            return
        shifts = tuple(starts.get(phase, first) - first for phase in range(stride))
        last_taps = tuple(own[-1] if own else 0 for own in met)
        self.phases.append(Loop(fixed(tap.upper(), stride), {along: shifts}, {tap: last_taps}, {along: 1}))
        self.depth.append(taps._replace(digit=taps.digit._replace(phase=tap.upper(), counts=counts)))

    def share_pixels(self, strip: int, taps: int) -> bool:
        """Arrange it for a `HaloLoader`, if it has so many taps along W and the pixels there are neighbours."""
        channels = [loop for loop in self.depth if "c" in loop.patches]
        (across, *others), (line, *lines) = self.depth[len(channels) :] or channels, self.pixels
        strips = prod(loop.digit.extent for loop in channels) // strip
        if across.digit != fixed("x", taps) or (len(channels) > 1 and strips > 1):
            return False
        halo = (taps - 1) * cast(int, across.patches.get("w", 0))
        if not 0 < halo <= HaloLoader.HALO or not line.patches == line.image == {"w": 1}:
            return False
        if len(channels) == 1:  # and not several groups', which fill one strip
            further = Loop(Digit("C", strips), {"c": strip}, {"c": strip})
            self.depth = [channels[0]._replace(digit=fixed("c", strip)), across, further, *others]
        self.pixels = [line._replace(digit=Digit("w", line.digit.extent + halo)), *lines]
        return True

    def backward_in_blocks(self, axis: int, window: Window, inputs: int, strides: int) -> None:
        """For few channels, and no dilation: the inputs of so many `strides` are further features of one pixel."""
        (size, stride, _, before, _), along, tap = window, SPATIAL[axis], TAPS[axis]
        block = stride * strides
        first, last = -((size - 1 - before) // stride), (block - 1 + before) // stride
        self.pixels.append(Loop(Digit(along, ceil_div(inputs, block)), {along: strides}, image={along: block}))
        self.features.append(Loop(fixed(tap.upper(), block), filter={tap: 1}, image={along: 1}))
        self.depth.append(Loop(fixed(tap, max(last - first + 1, 1)), {along: 1}, {tap: -stride}))
        self.origins["patches"][along], self.origins["filter"][tap] = first, before - first * stride


def _digits(loops: list[Loop], role: Role) -> tuple[Digit, ...]:
    """Loops that between them walk an image's channels in order become one."""
    digits: list[Digit] = []
    for loop in loops:
        moves = tuple(getattr(loop, role).items())
        if role != "filter" and digits and (digits[-1].moves, moves) == ((("c", 1),), (("c", digits[-1].extent),)):
            digits[-1] = Digit(digits[-1].name, digits[-1].extent * loop.digit.extent, (("c", 1),))
        else:
            digits.append(loop.digit._replace(moves=moves))
    return tuple(digits)
