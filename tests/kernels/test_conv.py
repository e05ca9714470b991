"""Each configuration of the convolutions' kernels, whichever one the cost model would choose."""

import pytest

from tests.convolutions import DIRECTIONS, Case
from tests.forcing import in_family, watched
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
