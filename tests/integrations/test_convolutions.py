"""Convolutions in torch. The reference is torch's own, in float64."""

from functools import partial

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.nn import functional, grad

import warpsmith as ws
from tests.integrations.tensors import Recording, assert_close, assert_same, check_gradients, image, normal, recorded
from tests.support import Gpu, Host

slow, f64 = pytest.mark.slow, torch.float64
X, W, Y = (2, 16, 5, 6), (24, 16, 3, 3), (2, 24, 5, 6)
"""With a padding of 1."""


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch._dynamo.reset()


def by_channel(vector):
    return vector[:, None, None]


def layer(x, w, bias, c):
    return ws.conv2d(x, w, bias, padding=1, c=c, activation="relu")


def arrays_of_a_layer(device):
    return [image(device, *X), image(device, *W), normal(device, 24), image(device, *Y)]


def test_a_residual_layer(device):
    arrays = arrays_of_a_layer(device)
    found = check_gradients(layer, lambda x, w, bias, c: (functional.conv2d(x, w, bias, padding=1) + c).relu(), *arrays)
    assert [x.stride() for x in found] == [x.stride() for x in arrays]


@pytest.mark.parametrize("is_bare", [False, True])
def test_the_backward_pass_is_two_convolutions_and_one_pass_at_most(is_bare):
    arrays, kept = arrays_of_a_layer(Host())[: 2 if is_bare else 4], []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x) or x, lambda x: x):
        y = ws.conv2d(*arrays, padding=1) if is_bare else layer(*arrays)
    assert [x.data_ptr() for x in kept] == [x.data_ptr() for x in (*arrays[:2], *[y] * (not is_bare))]
    with Recording() as recording:
        torch.autograd.grad(y, arrays, y.detach())
    made = [(x.name(), results) for x, _, results in recording.calls if not x.is_view]
    ours = [[tuple(x.shape) for x in results] for name, results in made if name == "warpsmith::product"]
    assert ours == [[Y, (24,)]] * (not is_bare) + [[X], [W]]
    others = [x.shape for name, x in made if name != "warpsmith::product" and "empty" not in name]
    assert others == [(24,)] * (not is_bare)  # the bias's gradient is cast


def test_a_frozen_filter_keeps_no_image():
    x, w, kept = image(Host(), *X), image(Host(), *W, wants=False), []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x) or x, lambda x: x):
        ws.conv2d(x, w, padding=1)
    assert [x.data_ptr() for x in kept] == [w.data_ptr()]


GEOMETRIES = {
    "strided and grouped": ("conv2d", (2, 6, 6, 7), (4, 3, 3, 2), {"stride": (2, 3), "padding": (1, 0), "groups": 2}),
    "same, unbatched": ("conv1d", (3, 9), (5, 3, 4), {"padding": "same", "dilation": 3}),
    "transposed": ("conv_transpose2d", (4, 3, 4), (4, 3, 3, 2), {"stride": 2, "output_padding": (1, 0), "groups": 2}),
    "room for a window": ("conv_transpose1d", (2, 3, 4), (3, 2, 2), {"padding": 1, "output_padding": 2, "dilation": 3}),
    "no images": ("conv2d", (0, 3, 4, 4), (2, 3, 3, 3), {}),
    "depthwise": ("conv2d", (2, 8, 5, 6), (8, 1, 3, 3), {"padding": 1, "groups": 8}),
    "transposed volume": ("conv_transpose3d", (1, 3, 2, 3, 2), (3, 2, 2, 2, 3), {"stride": 2}),
}


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("name", [pytest.param(x, marks=[slow] * ("volume" in x)) for x in GEOMETRIES])
def test_geometries(device, name):
    function, *shapes, options = GEOMETRIES[name]
    ours, reference = (partial(getattr(library, function), **options) for library in (ws, functional))
    arrays = [normal(device, *shape, dtype=f64) for shape in shapes]
    channels = reference(*arrays).shape[1 - len(shapes[1])]
    found = check_gradients(ours, reference, *arrays, normal(device, channels, dtype=f64))
    assert all(x.is_contiguous() for x in found)


@slow
def test_an_epilogue_with_a_closure_and_sums(device):
    def tail(v, gain):
        y = torch.tanh(v) * gain
        return y, (y * y).sum((0, 2, 3))

    def ours(x, w, bias, c, alpha, beta, gain):
        return ws.conv2d(x, w, bias, padding=1, c=c, alpha=alpha, beta=beta, epilogue=lambda v: tail(v, gain))

    def reference(x, w, bias, c, alpha, beta, gain):
        return tail(alpha * functional.conv2d(x, w, padding=1) + beta * c + by_channel(bias), gain)

    shapes = (2, 3, 5, 6), (4, 3, 3, 3), (4,), (5, 6), (), (4, 1, 1), (2, 4, 1, 1)
    check_gradients(ours, reference, *(normal(device, *shape, dtype=f64) for shape in shapes))


PROLOGUES = {
    "conv2d": (W, partial(ws.conv2d, stride=2), partial(functional.conv2d, stride=2)),
    "conv_transpose2d": ((16, 8, 2, 2), ws.conv_transpose2d, functional.conv_transpose2d),
    "conv_wgrad": (
        Y,
        lambda x, dy, **prologue: ws.conv_wgrad(x, W, dy, padding=1, **prologue),
        lambda x, dy: grad.conv2d_weight(x, W, dy, padding=1),
    ),
}


@pytest.mark.parametrize("name", ["conv2d", "conv_transpose2d", pytest.param("conv_wgrad", marks=slow)])
def test_through_the_prologue(device, name):
    shape, ours, reference = PROLOGUES[name]
    check_gradients(
        lambda x, other, scale, shift: ours(x, other, input_scale=scale, input_bias=shift, input_activation="silu"),
        lambda x, other, scale, shift: reference(functional.silu(x * by_channel(scale) + by_channel(shift)), other),
        *(image(device, *X), image(device, *shape), *normal(device, 2, 16, dtype=torch.float32)),
    )


def test_the_prologue_of_no_images_has_zeros(device):
    x, dy, scale = (normal(device, *shape, dtype=f64) for shape in ((0, 2, 4), (0, 3, 2), (2,)))
    ws.conv_wgrad(x, (3, 2, 3), dy, input_scale=scale).sum().backward()
    assert scale.grad.tolist() == [0, 0] and (x.grad.shape, dy.grad.shape) == (x.shape, dy.shape)


def test_a_data_gradient_has_gradients(device):
    check_gradients(
        lambda w, dy: ws.conv_dgrad(X, w, dy, padding=1),
        lambda w, dy: grad.conv2d_input(X, w, dy, padding=1),
        *(image(device, *W), image(device, *Y)),
    )


def test_a_second_derivative(device):
    def penalty(convolve):
        return lambda *x: torch.autograd.grad(convolve(*x).sum(), x[:2], create_graph=True)

    check_gradients(
        penalty(lambda x, w, bias: ws.conv1d(x, w, bias, 2, activation="tanh")),
        penalty(lambda x, w, bias: functional.conv1d(x, w, bias, 2).tanh()),
        *(normal(device, *shape, dtype=f64) for shape in ((2, 3, 8), (4, 3, 3), (4,))),
    )


def test_autocast(device):
    def ours(x, w, bias, c):
        with torch.autocast(x.device.type, torch.bfloat16):
            y = layer(x, w, bias.bfloat16(), c.bfloat16())
            assert ws.conv_dgrad(X, w.detach(), c.detach(), padding=1).dtype == y.dtype == torch.bfloat16
        return y

    arrays = [x.detach().float().requires_grad_() for x in arrays_of_a_layer(device)]
    found = check_gradients(ours, lambda x, w, bias, c: (functional.conv2d(x, w, bias, padding=1) + c).relu(), *arrays)
    assert [(x.dtype, x.stride()) for x in found] == [(x.dtype, x.stride()) for x in arrays]


def step(function, *arrays):
    y = function(*arrays)
    return y.detach(), *torch.autograd.grad(y, arrays, y.detach())


def assert_same_with_strides(actual, expected):
    assert_same(actual, expected)
    assert [x.stride() for x in actual] == [x.stride() for x in expected]


def block(x, w, bias):
    stride = 2 if x.is_cuda else 1  # the simulator is spared further kernels
    y = ws.conv2d(x, w, bias, stride, 1, activation="relu")
    return ws.conv_dgrad(x.shape, w, y, stride, 1)


def test_one_graph_trains_on_images_of_any_size(device):
    counter, (w, bias) = CompileCounterWithBackend("aot_eager"), map(torch.nn.Parameter, arrays_of_a_layer(device)[1:3])
    compiled = torch.compile(block, fullgraph=True, backend=counter, dynamic=True)
    for shape in (X, (3, 16, 8, 7)):
        assert_same_with_strides(step(compiled, x := image(device, *shape), w, bias), step(block, x, w, bias))
    assert counter.frame_count == 1


def test_a_traced_call_keeps_its_layout_whatever_strides_it_is_given():
    x, w = normal(Host(), *X, wants=False), image(Host(), 24, 16, 1, 1, wants=False)
    ((operator, (text, _, sizes)),) = recorded(ws.conv2d, x, w)
    assert_same_with_strides(operator(text, [x, w.as_strided(w.shape, (16, 1, 1, 1))], sizes), [ws.conv2d(x, w)])


@pytest.mark.gpu
@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_inductor(mode):
    """Only the strides of its unit axes say that the first filter has its channels last."""

    def model(x, first, w, bias):
        return block(ws.conv2d(x, first * 2) + 1, w, bias).flatten(1) * 2

    arrays = normal(Gpu(), *X), image(Gpu(), 16, 16, 1, 1), image(Gpu(), *W), normal(Gpu(), 24)
    compiled = torch.compile(model, fullgraph=True, mode=mode)
    for _ in range(3):
        for pair in zip(step(compiled, *arrays), step(model, *arrays), strict=True):
            assert_close(*pair)


@pytest.mark.gpu
def test_opcheck():
    found = recorded(step, block, *arrays_of_a_layer(Gpu())[:3])
    for operator, arguments in (found[0], found[-1]):
        assert set(torch.library.opcheck(operator, arguments).values()) == {"SUCCESS"}


@torch.no_grad()
def test_a_compiled_call_gathers_and_scatters(device):
    def sparse(rows, w, index):
        out = torch.zeros_like(rows)
        ws.conv1d(ws.Indexed(rows, index, 0), w, padding=1, out=ws.Indexed(out, index, 0))
        return out, ws.conv1d(ws.Indexed(rows, index, 0), w, padding=1)

    rows, w = normal(device, 9, 4, dtype=f64), normal(device, 4, 4, 3, dtype=f64)
    index = torch.tensor([[7, 0, 3], [1, 8, 4]], device=rows.device)
    out, y = torch.compile(sparse, fullgraph=True, backend="aot_eager")(rows, w, index)
    assert_close(y, functional.conv1d(rows[index].mT, w, padding=1))
    assert torch.equal(out[index], y.mT) and y.mT.is_contiguous()


def test_a_quantised_result_is_traced_with_its_channels_last(device):
    def quantized(x, w):
        return ws.dequantize(ws.conv2d(x, w, padding=1, out_dtype="mxfp4"))

    w, counter = image(device, *W, wants=False), CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(quantized, fullgraph=True, dynamic=True, backend=counter)
    for x in (image(device, *X, wants=False), image(device, 3, 16, 4, 7, wants=False)):
        exact = ws.conv2d(x, w, padding=1, out_dtype="f32").movedim(1, -1)
        assert torch.equal(compiled(x, w), ws.dequantize(ws.quantize(exact, "mxfp4")))
    assert counter.frame_count == 1


def test_the_operator_alone_repeats_a_convolution_that_was_not_kept():
    def convolve(w, dy):
        return ws.conv_dgrad(X, w, dy, padding=1, activation="silu")

    w, dy = image(Host(), *W), image(Host(), *Y)
    with torch.no_grad():
        ((operator, (text, _, sizes)),) = recorded(convolve, w, dy)
    assert_same(step(lambda w, dy: operator(text, [dy, w], sizes)[0], w, dy), step(convolve, w, dy))


@pytest.mark.parametrize("make", [normal, image])
def test_meta_tensors_give_shapes_strides_and_errors(make):
    x, w = (make(Host(), *shape, wants=False).to("meta") for shape in (X, W))
    y, sums = ws.conv2d(x, w, padding=1, epilogue=lambda v: (v, v.sum((0, 2, 3))))
    results = y, ws.conv_dgrad(X, w, y, padding=1), ws.conv_wgrad(x, W, y, padding=1)
    assert [(x.shape, x.stride()) for x in results] == [(shape, make(Host(), *shape).stride()) for shape in (Y, X, W)]
    assert (sums.shape, sums.dtype) == ((24,), torch.float32)
    with pytest.raises(ValueError, match="must have 16 channels"):
        ws.conv2d(y, w)


def test_what_torch_cannot_have_is_refused():
    x, w, bias, y = arrays_of_a_layer(Host())
    rows = ws.Indexed(normal(Host(), 9, 16), torch.zeros(2, 5, 6, dtype=torch.int32), 0)
    for message, call in {
        "`input`.*an Indexed": lambda: ws.conv2d(rows, w),
        "`input`.*with `out`": lambda: ws.conv2d(x, w, padding=1, out=y.detach()),
        "`input`.*a view": lambda: ws.conv2d(x, w, bias, epilogue=lambda v: v.permute(0, 2, 3, 1)),
        r"`bias` is \(3,\)": lambda: ws.conv2d(x, w, bias[:3]),
        "must have 16 channels": lambda: ws.conv2d(y, w),
        r"`input`.*torch\.func": lambda: torch.vmap(lambda x: ws.conv2d(x, w.detach()))(x.detach()),
        r"`grad_output`.*torch\.func": lambda: torch.func.grad(lambda y: ws.conv_dgrad(X, w, y, 1, 1).sum())(y),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.gpu
def test_a_cuda_graph_captures_a_training_step():
    x, w, bias = image(Gpu(), 8, 64, 28, 28), normal(Gpu(), 96, 64, 3, 3), normal(Gpu(), 96)
    with torch.cuda.stream(side := torch.cuda.Stream()):
        side.wait_stream(torch.cuda.default_stream())
        step(block, x, w, bias)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=side):
        captured = step(block, x, w, bias)
    with torch.no_grad():
        x.neg_()
    graph.replay()
    assert_same(captured, step(block, x, w, bias))


@pytest.mark.gpu
@pytest.mark.parametrize("make", [normal, image])
@pytest.mark.parametrize(
    ("channels", "features", "taps", "stride", "groups"),
    [
        (3, 64, 7, 2, 1),
        (64, 64, 3, 1, 1),
        (64, 256, 1, 1, 1),
        (128, 128, 3, 2, 1),
        (128, 128, 3, 1, 32),
        (96, 96, 7, 1, 96),
    ],
)
def test_layers_of_real_sizes(make, channels, features, taps, stride, groups):
    def ours(x, w, bias, scale):
        return ws.conv2d(x, w, bias, *steps, activation="silu", input_scale=scale, input_activation="relu")

    def reference(x, w, bias, scale):
        return functional.silu(functional.conv2d((x * by_channel(scale)).relu(), w, bias, *steps))

    steps, shapes = (stride, taps // 2, 1, groups), [(8, channels, 56, 56), (features, channels // groups, taps, taps)]
    arrays = *(make(Gpu(), *shape) for shape in shapes), normal(Gpu(), features), normal(Gpu(), channels)
    check_gradients(ours, reference, *arrays, tolerance=3e-2)
    check_gradients(*(lambda *x, f=f: f(*x, *steps) for f in (ws.conv2d, functional.conv2d)), *arrays[:3])
