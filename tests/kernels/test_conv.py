"""Each configuration of the convolutions' kernels, whichever one the cost model would choose."""

import pytest

from tests.convolutions import DIRECTIONS, Case
from tests.forcing import conv_operators, in_family, watched
from tests.support import Gpu
from warpsmith.dtypes import bf16 as element
from warpsmith.operators.depthwise import DepthwiseConv
from warpsmith.operators.forms import Form
from warpsmith.operators.implicit import WgmmaConv
from warpsmith.parts.precision import HALF

FORM = Form(element, element, element, HALF)
OPERATORS = [
    pytest.param(x, id=x.metadata.operator_name.removeprefix("warpsmith."))
    for family in (DepthwiseConv, WgmmaConv)
    for direction in DIRECTIONS
    for x in family.of_form(FORM, direction, None, 90, every=True)
]


@pytest.mark.gpu
@pytest.mark.parametrize("operator", OPERATORS)
def test_every_configuration_on_a_ragged_problem_and_without_spills(operator):
    channels = (200, 200, 200) if isinstance(operator, DepthwiseConv) else (192, 136, 1)
    taps = 3, getattr(operator, "_taps", 0) or 3
    name = operator.metadata.operator_name
    with in_family(type(operator), among=lambda x: x.metadata.operator_name == name), watched() as calls:
        Case(5, *channels[:2], (37, 29), taps, 1, 1, 1, channels[2]).check(Gpu(), operator.design.direction)
    (seen,) = calls
    assert not any(program.resources.spilled_bytes for program in operator.programs(seen.problem, seen.device))


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("counts", [(0, 64, 64), (2, 0, 64), (2, 64, 0)], ids=str)
def test_no_halo_is_offered_where_there_are_no_pixels_to_share(direction, counts):
    case = Case(*counts, (4, 5), (3, 3), padding=1)
    with watched(runs=False) as calls:
        case.run(direction, *case.blanks(direction))
    assert not any(".halo" in x.metadata.operator_name for x in conv_operators(calls[0].problem, every=True))
