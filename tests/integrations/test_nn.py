import copy
import io

import pytest
import torch

import warpsmith as ws
from tests.integrations.tensors import assert_close, normal, recorded
from tests.support import Host


def model(device, seed=0):
    torch.manual_seed(seed)
    layers = torch.nn.Linear(128, 128), torch.nn.GELU(), torch.nn.Sequential(torch.nn.Linear(128, 16, bias=False))
    return torch.nn.Sequential(*layers).to("cuda" if device.is_gpu else "cpu", torch.bfloat16)


def inputs(device):
    return normal(device, 2, 4, 128, wants=False)


def test_a_swapped_model_keeps_its_parameters_and_trains(device):
    ours, x = model(device), inputs(device)
    exact, parameters = copy.deepcopy(ours).double(), list(ours.parameters())
    assert ws.nn.swap_linears(ours) is ours
    assert [type(ours[0]), type(ours[2][0])] == [ws.nn.Linear] * 2
    assert list(map(id, ours.parameters())) == list(map(id, parameters))
    assert ours.state_dict().keys() == exact.state_dict().keys()
    for one, given in ((ours, x), (exact, x.double())):
        one(given).square().sum().backward()
    for pair in zip(parameters, exact.parameters(), strict=True):
        assert_close(*(one.grad for one in pair), 2e-2)


def test_swapped_convolutions_keep_their_parameters_and_train(device):
    torch.manual_seed(0)
    layers = torch.nn.Conv1d(3, 4, 2, padding="same", padding_mode="reflect"), torch.nn.ConvTranspose1d(4, 2, 3, 2)
    ours = torch.nn.Sequential(*layers).to("cuda" if device.is_gpu else "cpu", torch.float64)
    exact, x = copy.deepcopy(ours), normal(device, 2, 3, 5, dtype=torch.float64, wants=False)
    assert list(map(type, ws.nn.swap_convolutions(ours))) == [ws.nn.Conv1d, ws.nn.ConvTranspose1d]
    for first, second in (ours, exact):
        second(first(x), output_size=[12]).square().sum().backward()
    for pair in zip(ours.parameters(), exact.parameters(), strict=True):
        assert_close(*(one.grad for one in pair))


@pytest.mark.parametrize("name", [x for x in ws.nn.__all__ if x.startswith("Conv")])
def test_each_convolution_is_swapped_or_skipped(name):
    layers = torch.nn.Sequential(*(getattr(torch.nn, name)(4, 6, 3, 2, 1, groups=2, device="meta") for _ in range(2)))
    ours, theirs = ws.nn.swap_convolutions(layers, skip="1")
    assert [type(ours), type(theirs)] == [getattr(ws.nn, name), getattr(torch.nn, name)]
    x = torch.empty(2, 4, *[7] * int(name[-2]), device="meta")
    assert len(recorded(ours, x)) == 1 and ours(x).shape == theirs(x).shape
    with pytest.raises(ValueError, match="`model` has no convolution"):
        ws.nn.swap_convolutions(torch.nn.ReLU())


@pytest.mark.parametrize(
    ("format", "input_format", "tolerance"),
    [("int4_g128", None, 0.15), ("nvfp4", None, 0.2), ("fp8_row", "fp8_row", 0.08)],
)
@torch.no_grad()
def test_a_quantised_model_is_saved_and_loaded(device, format, input_format, tolerance):
    x, expected = inputs(device), model(device).double()(inputs(device).double())
    saved, loaded = (ws.nn.swap_linears(model(device, seed), format, input_format=input_format) for seed in (0, 1))
    assert_close(y := saved(x), expected, tolerance)
    assert not torch.equal(loaded(x), y)
    torch.save(saved.state_dict(), file := io.BytesIO())
    file.seek(0)
    loaded.load_state_dict(state := torch.load(file, weights_only=True))
    assert torch.equal(loaded(x), y)

    empty = ws.nn.swap_linears(model(Host()).to("meta"), format, input_format=input_format)
    empty.load_state_dict(state, assign=True)
    assert torch.equal(empty(x), y) and torch.equal(copy.deepcopy(empty)(x), y)


@torch.no_grad()
def test_a_layer_of_version_1_still_loads():
    """Codes 1, 2, 15 and 7 are 0.5, 1, -6 and 6; the scale 0x40 is 2."""
    layer = ws.nn.QuantizedLinear(torch.nn.Linear(16, 1, bias=False), "nvfp4")
    saved = {"elements": [[0x21, 0x7F, *[0] * 6]], "scale": [[0x40]], "layout": list(b"warpsmith linear 1 nvfp4")}
    state = {name: torch.tensor(x, dtype=torch.uint8) for name, x in saved.items()}
    layer.load_state_dict(state | {"global_scale": torch.tensor(0.25)})
    assert layer(torch.eye(16).bfloat16())[:5, 0].tolist() == [0.25, 0.5, -3, 3, 0]


def test_a_state_of_another_format_is_refused_and_nothing_is_lost():
    ours = ws.nn.swap_linears(model(Host())[0], "mxfp8")
    before = copy.deepcopy(ours.state_dict())
    with pytest.raises(RuntimeError, match=r"mxfp6.*mxfp8"):
        ours.load_state_dict(ws.nn.swap_linears(model(Host(), 1)[0], "mxfp6").state_dict())
    with pytest.raises(RuntimeError, match="before `swap_linears`"):
        ours.load_state_dict(model(Host())[0].state_dict(), strict=False)
    assert all(map(torch.equal, ours.state_dict().values(), before.values()))


@torch.no_grad()
def test_a_change_of_type_leaves_the_scales(device):
    layer = ws.nn.swap_linears(model(device)[0], "fp8_row")
    values = ws.dequantize(layer.weight)
    layer(inputs(device))
    y = layer.half()(inputs(device).half())
    assert torch.equal(ws.dequantize(layer.weight), values) and y.dtype == layer.bias.dtype == torch.float16
    assert_close(y, inputs(device).double() @ values.double().T + layer.bias)


@pytest.mark.parametrize("input_format", [None, "fp8_row"])
@torch.no_grad()
def test_a_quantised_layer_follows_autocast_and_is_not_swapped_again(input_format):
    layer = ws.nn.swap_linears(torch.nn.Linear(128, 8), "fp8_row", input_format=input_format)
    with torch.autocast("cpu", torch.float16):
        assert layer(inputs(Host()).float()).dtype == torch.float16
    with pytest.raises(ValueError, match=r"`model` has no torch\.nn\.Linear"):
        ws.nn.swap_linears(layer, "nvfp4")


def test_shared_skipped_hooked_and_derived_layers():
    class Derived(torch.nn.Linear):
        pass

    shared, head, seen = torch.nn.Linear(32, 32), torch.nn.Linear(32, 8), []
    shared.register_forward_hook(lambda *_: seen.append(1))
    layers = torch.nn.ModuleDict({"one": shared, "two": shared, "derived": Derived(8, 8), "lm_head": head}).bfloat16()
    ws.nn.swap_linears(layers, "mxfp4", skip="*head")
    assert layers["one"] is layers["two"] and "format='mxfp4'" in repr(layers["one"])
    assert [type(layers["derived"]), type(layers["lm_head"])] == [Derived, torch.nn.Linear]
    layers["two"](torch.ones(32).bfloat16())
    assert seen == [1]


@pytest.mark.parametrize(
    ("message", "options"),
    [
        ("`format` must be one of", {"format": "int3"}),
        ("`format` must be one of", {"input_format": "fp8_row"}),
        ("`input_format` must be one of", {"format": "fp8_row", "input_format": torch.float16}),
        ("`skip` has 'head'", {"skip": ["head"]}),
        ("`1` cannot be quantised.*even", {"format": "nvfp4"}),
    ],
)
def test_a_swap_that_fails_changes_nothing(message, options):
    layers = torch.nn.Sequential(torch.nn.Linear(16, 7), torch.nn.Linear(7, 7))
    with pytest.raises(ValueError, match=message):
        ws.nn.swap_linears(layers, **options)
    assert {type(x) for x in layers} == {torch.nn.Linear}


@pytest.mark.slow
@pytest.mark.parametrize("formats", [(None, None), ("nvfp4", None), ("fp8_128x128", "fp8_1x128")], ids=str)
@torch.no_grad()
def test_a_swapped_model_compiles_whole(device, formats):
    ours, x = ws.nn.swap_linears(model(device), formats[0], input_format=formats[1]), inputs(device)
    assert torch.equal(torch.compile(ours, fullgraph=True, backend="aot_eager")(x), ours(x))
