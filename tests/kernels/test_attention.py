"""Each configuration of the attention kernels, whichever one the menu would choose."""

from unittest.mock import patch

import pytest
from ml_dtypes import float8_e4m3fn

import warpsmith as ws
from tests.attentions import assert_close, expected, operands
from warpsmith.functions import warm
from warpsmith.operators import attention_menu as menu

CHOICES = [
    pytest.param(
        name,
        x,
        id=f"{name}-{x.rows}x{x.keys}-{x.largest[0]}",
        marks=pytest.mark.slow if x.rows > 128 else pytest.mark.gpu,
    )
    for name in ("HOPPER", "WIDENING", "OTHERS")
    for x in getattr(menu, name)
]


@pytest.mark.parametrize(("name", "choice"), CHOICES)
def test_every_configuration_with_several_tiles_to_a_block(device, name, choice):
    size, value_size = (128, 128) if name == "WIDENING" else choice.largest if device.is_gpu else (32, 32)
    q, k, v = operands(1, 150 if device.is_gpu else 3, choice.rows + 9, 3 * choice.keys + 5, size, 1, value_size)
    if name == "WIDENING":
        q, k, v = (x.astype(float8_e4m3fn) for x in (q.astype(float).round(), k.astype(float).round(), v))
    usual = menu.configs
    warm.forget()
    with (
        patch.object(menu, name, [choice]),
        patch.object(menu, "configs", lambda problem, _, sms: usual(problem, 80 if name == "OTHERS" else 90, sms)),
    ):
        results = ws.attention(*map(device.put, (q, k, v)), window=(None, 30), return_lse=True)
    warm.forget()
    assert_close([*map(device.get, results)], expected(q, k, v, window=(None, 30)))
