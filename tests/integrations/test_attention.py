"""Attention in torch and in JAX. Nearly all of it shares the kernels of one small problem."""

import os

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # parallel workers share the card

import io
from functools import partial
from unittest.mock import patch

import jax
import numpy as np
import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.utils.checkpoint import checkpoint

import warpsmith as ws
from tests import attentions
from tests.integrations import tensors
from tests.integrations.tensors import assert_close, assert_same, check_gradients, normal
from tests.support import Gpu, Host
from warpsmith.arch import Arch
from warpsmith.functions import warm
from warpsmith.integrations.pytorch import sharding
from warpsmith.runtime import simulator

slow, gpu = pytest.mark.slow, pytest.mark.gpu
causal = partial(ws.attention, causal=True)


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch._dynamo.reset()


def operands(device, queries=5, keys=9, batch=1, wants=True):
    """Two heads share their keys. Heads lie within positions in `q`, as a projection leaves them."""
    q = normal(device, batch, queries, 2, 32, wants=False).transpose(1, 2)
    k, v = normal(device, 2, batch, 1, keys, 32, wants=False)
    return [x.clone().requires_grad_(wants) for x in (q, k, v)]


def reference(q, k, v, bias=0):
    scores = q @ k.mT / q.shape[-1] ** 0.5 + bias
    is_seen = torch.ones_like(scores, dtype=torch.bool).tril(k.shape[2] - q.shape[2])
    scores = scores.masked_fill(~is_seen, -torch.inf)
    return scores.softmax(-1) @ v, scores.logsumexp(-1)


def step(function, *arrays):
    y = function(*arrays)
    return y.detach(), *torch.autograd.grad(y, arrays, y.detach())


def assert_same_with_strides(actual, expected):
    assert_same(actual, expected)
    assert [x.stride() for x in actual] == [x.stride() for x in expected]


def test_gradients_through_both_results_have_their_operands_layouts(device):
    arrays = operands(device)
    found = check_gradients(partial(causal, return_lse=True), reference, *arrays)
    assert [x.stride() for x in found] == [x.stride() for x in arrays]


@pytest.mark.parametrize(
    "loss",
    [
        lambda out, lse: out.sum() + lse.sum(),
        lambda out, lse: lse.mT.contiguous().cumsum(1),
        lambda out, lse: out.sum((1, 2)),
        lambda out, lse: out.mT.contiguous(),
        lambda out, lse: torch._neg_view(out),
    ],
    ids=["broadcast", "only the log-sum-exp", "broadcast rows", "strided", "negated"],
)
def test_any_incoming_gradient(loss):
    def through(function):
        return lambda q, k, v: loss(*function(q, k, v)) + 0 * v.sum()

    check_gradients(through(partial(causal, return_lse=True)), through(reference), *operands(Host()), tolerance=3e-2)


def test_only_the_operands_and_the_results_are_kept():
    (q, k, v), kept = operands(Host()), []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x) or x, lambda x: x):
        results = causal(q, k.detach(), v.detach(), return_lse=True)
    assert [x.data_ptr() for x in kept] == [x.data_ptr() for x in (q, k, v, *results)]
    assert_same(torch.autograd.grad(results[0], q, results[0].detach())[0], step(causal, q, k, v)[1])


@pytest.mark.parametrize("sizes", [(0, 9, 1), (5, 0, 1), (5, 9, 0)], ids=str)
def test_empty_arrays_have_gradients_of_zeros(sizes):
    arrays = operands(Host(), *sizes)
    assert_same(step(causal, *arrays)[1:], tuple(map(torch.zeros_like, arrays)))


def test_a_second_derivative_is_refused_only_when_it_is_taken():
    q, k, v = operands(Host())
    (d_q,) = torch.autograd.grad(y := causal(q, k, v), q, y.detach(), create_graph=True)
    assert_same(d_q, step(causal, q, k, v)[1])
    with pytest.raises(RuntimeError, match="no second derivative"):
        (d_q.sum() + q.sum()).backward()


@pytest.mark.parametrize("place", ["cpu", "meta"])
def test_what_has_no_gradient_is_refused_at_the_forward_call(place):
    q, k, v = (x.to(place) for x in operands(Host(), keys=8))
    table, wide = q.new_zeros(1, 1, dtype=torch.int32), q.new_zeros(1, 1, 8, 576).requires_grad_()
    for message, call in {
        "`q`.*with `out`": lambda: causal(q, k, v, out=torch.empty_like(q)),
        "`k`.*with `out`": lambda: causal(q.detach(), k, v, return_lse=True, out=(None, q.new_empty(1, 2, 5).float())),
        "`q`.*with `page_table`": lambda: causal(q, k, v, page_table=table, kv_lengths=table[0]),
        "`k_scale`.*but for `q`, `k`, `v` and `bias`": lambda: causal(q, k, v, k_scale=q[0, 0, 0, :1].float()),
        "`q`.*through fp8": lambda: causal(q, *(x.detach().to(torch.float8_e4m3fn) for x in (k, v))),
        "`q`.*heads larger than 256": lambda: causal(wide, wide, wide[..., :512]),
        "one head size": lambda: causal(q[..., :8], k, v),
        r"`q`.*torch\.func": lambda: torch.func.grad(lambda q: causal(q, q, q).sum())(operands(Host())[0]),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()
    with patch.object(sharding, "applies", lambda _: True), pytest.raises(TypeError, match="takes no DTensor"):
        causal(q, k, v)


def test_a_card_without_wgmma_trains():
    with ws.simulator():
        simulator.settings.set(simulator.Simulator(arch=Arch(89)))
        check_gradients(partial(causal, return_lse=True), reference, *operands(Host()))


def biased(q, k, v, bias):
    return causal(q, k, v, bias=bias)


def test_a_bias_has_a_gradient_of_its_own_shape_and_layout(device):
    arrays = *operands(device, batch=2), normal(device, 9, 5, 2, wants=False).permute(2, 1, 0).requires_grad_()
    found = check_gradients(biased, lambda *x: reference(*x)[0], *arrays)
    assert found[3].stride() == arrays[3].stride()
    assert_same_with_strides(
        step(torch.compile(biased, fullgraph=True, backend="aot_eager"), *arrays), step(biased, *arrays)
    )
    frozen = [x.detach() for x in arrays[:3]]
    assert_same(step(partial(biased, *frozen), arrays[3])[1], step(biased, *arrays)[4])


def test_a_bias_of_no_queries_has_a_gradient_of_zeros():
    assert_same(step(biased, *operands(Host(), 0), bias := normal(Host(), 9))[4], torch.zeros_like(bias))


def test_autocast(device):
    def ours(*arrays):
        with torch.autocast(arrays[0].device.type, torch.bfloat16):
            results = causal(*arrays, return_lse=True)
        assert [x.dtype for x in results] == [torch.bfloat16, torch.float32]
        return results

    arrays = [x.detach().float().requires_grad_() for x in operands(device)]
    found = check_gradients(ours, reference, *arrays)
    assert [(x.dtype, x.stride()) for x in found] == [(x.dtype, x.stride()) for x in arrays]


def block(q, k, v):
    """The view needs the result's heads to lie as `q`'s do."""
    y = ws.attention(q, k, v, causal=True, scale=q.shape[-1] ** -0.5, window=(k.shape[2], None))
    return y.transpose(1, 2).view(q.shape[0], q.shape[2], -1)


def test_one_graph_trains_on_any_lengths(device):
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(block, fullgraph=True, backend=counter, dynamic=True)
    for lengths in ((5, 9), (7, 6)):
        arrays = operands(device, *lengths)
        assert_same_with_strides(step(compiled, *arrays), step(block, *arrays))
    assert counter.frame_count == 1


@slow
def test_a_compiled_call_follows_its_numbers_and_its_packed_lengths():
    def packed(q, offsets, seed, scale, dropout):
        return causal(q, q, q, q_offsets=offsets, kv_offsets=offsets, seed=seed, scale=scale, dropout=dropout)

    compiled = torch.compile(packed, fullgraph=True, backend="aot_eager")
    for ends, *numbers in [((0, 2, 5), 0.1, 0.5), ((0, 3, 4, 7), 0.2, 0.25), ((0, 6), 0.3, 0.125)]:
        given = normal(Host(), ends[-1], 1, 32, wants=False), tensors.ends(Host(), *ends), torch.tensor(7), *numbers
        assert_same(compiled(*given), packed(*given))


@torch.no_grad()
def test_a_compiled_call_fills_out():
    def fill(q, k, v, out):
        return causal(q, k, v, return_lse=True, out=(out, None))

    arrays = operands(Host())
    results = torch.compile(fill, fullgraph=True, backend="aot_eager")(*arrays, out := torch.empty_like(arrays[0]))
    assert results[0] is out
    assert_same(results, causal(*arrays, return_lse=True))


@slow
@pytest.mark.parametrize("wants", [False, True])
def test_an_exported_program_is_saved_and_trains_on_other_lengths(wants):
    class Block(torch.nn.Module):
        forward = staticmethod(block)

    queries, keys = ({2: torch.export.Dim(name)} for name in ("queries", "keys"))
    program = torch.export.export(Block(), tuple(operands(Host(), wants=wants)), dynamic_shapes=(queries, keys, keys))
    torch.export.save(program, file := io.BytesIO())
    arrays = operands(Host(), 7, 6)
    assert_same_with_strides(step(torch.export.load(file).module(), *arrays), step(block, *arrays))


@gpu
def test_opcheck():
    for operator, arguments in tensors.recorded(step, causal, *operands(Gpu())):
        if "gradients" in operator.name():
            arguments = arguments[0], [x.detach() for x in arguments[1]], arguments[2]
        assert set(torch.library.opcheck(operator, arguments).values()) == {"SUCCESS"}


def test_fake_results_are_laid_out_as_real_ones():
    q, k, v = operands(Host(), wants=False)
    fused, offsets = normal(Host(), 1, 5, 3, 2, 32, wants=False), tensors.ends(Host(), 0)
    for arrays, options in [
        ((q, k, v), {}),
        ((q.contiguous(), k.expand(1, 2, 9, 32), v.expand(1, 2, 9, 32)[..., :8]), {}),
        (fused.permute(2, 0, 3, 1, 4).unbind(), {}),
        ([x.to(torch.float8_e4m3fn) for x in (q, k, v)], {"v_scale": torch.ones(())}),
        ((q.half(), *(x.to(torch.float8_e4m3fn) for x in (k, v))), {}),
        ((q[0].transpose(0, 1), k[:0], v[:0]), {"q_offsets": offsets}),
    ]:
        with patch.dict(warm.CALLS, clear=True), patch("warpsmith.functions.attention.selection"):
            real = ws.attention(*arrays, return_lse=True, **options)
        with torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True) as mode:
            fake = ws.attention(*map(mode.from_tensor, arrays), return_lse=True, **options)
        assert [(x.shape, x.stride(), x.dtype) for x in fake] == [(x.shape, x.stride(), x.dtype) for x in real]


dropping = partial(causal, dropout=0.5)


def seeded(seed, function, *arrays):
    torch.manual_seed(seed)
    return step(function, *arrays)


def assert_one_mask(y, d_v, v):
    """Where `y` is its own incoming gradient. It is linear in `v`, so the two sums agree if the passes' masks do."""
    assert_close((d_v.double() * v.detach()).sum(), y.double().square().sum(), 1e-2)


def test_dropout_draws_its_seed_from_torch(device):
    arrays = operands(device)
    first, second = seeded(1, dropping, *arrays), step(dropping, *arrays)
    assert not torch.equal(first[0], second[0])
    assert_one_mask(first[0], first[3], arrays[2])
    torch.manual_seed(1)
    with torch.no_grad():
        assert_same(dropping(*arrays), first[0])
    state = torch.get_rng_state()
    causal(*arrays, dropout=0.0)
    assert torch.equal(torch.get_rng_state(), state)


@slow
@pytest.mark.parametrize("how", ["checkpoint", "reentrant", "compiled checkpoint"])
def test_a_repeated_forward_pass_drops_the_same_weights(how):
    def function(*arrays):
        return checkpoint(lambda *x: dropping(*x) * 1, *arrays, use_reentrant=how == "reentrant")

    arrays = operands(Host())
    wanted = seeded(1, dropping, *arrays)
    function = torch.compile(function, fullgraph=True, backend="aot_eager") if "compiled" in how else function
    torch.manual_seed(1)
    (y := function(*arrays)).backward(y.detach())
    assert_same((y, *(x.grad for x in arrays)), wanted)


@gpu
def test_each_replay_of_a_cuda_graph_drops_other_weights():
    arrays, graph, seen = operands(Gpu()), torch.cuda.CUDAGraph(), []
    with torch.cuda.stream(side := torch.cuda.Stream()):
        side.wait_stream(torch.cuda.default_stream())
        step(dropping, *arrays)
    with torch.cuda.graph(graph, stream=side):
        y, _, _, d_v = step(dropping, *arrays)
    for seed in (1, None, 1):
        if seed:
            torch.manual_seed(seed)
        graph.replay()
        assert_one_mask(y, d_v, arrays[2])
        seen.append(y.clone())
    assert [torch.equal(seen[0], x) for x in seen] == [True, False, True]


@gpu
def test_inductor_with_cuda_graphs():
    def model(q, k, v):
        return block(q * 2, k + 1, v) * 2, dropping(q.detach(), k.detach(), v.detach())

    compiled, arrays, seen = torch.compile(model, fullgraph=True, mode="reduce-overhead"), operands(Gpu()), []
    wanted = step(lambda *x: model(*x)[0], *arrays)
    for _ in range(4):
        torch.compiler.cudagraph_mark_step_begin()
        y, dropped = compiled(*arrays)
        seen.append(dropped.float().cpu().numpy().tobytes())
        for pair in zip((y, *torch.autograd.grad(y, arrays, y.detach())), wanted, strict=True):
            assert_close(*pair)
    assert len(set(seen)) == 4


def check_in_jax(results, *arrays, **options):
    assert all(isinstance(x, jax.Array) for x in results)
    attentions.assert_close(list(map(np.asarray, results)), attentions.expected(*arrays, causal=True, **options))


def test_jax_eagerly_and_with_its_own_order_of_axes(put):
    @jax.jit
    def layer(*arrays):
        out, lse = causal(*(x.swapaxes(1, 2) for x in arrays), return_lse=True)
        return out.swapaxes(1, 2), lse

    arrays = attentions.operands(1, 2, 5, 9, 32, 1)
    check_in_jax(causal(*put(*arrays), return_lse=True), *arrays)
    out, lse = layer(*(turned := put(*(x.swapaxes(1, 2).copy() for x in arrays))))
    check_in_jax((out.swapaxes(1, 2), lse), *arrays)
    assert not [word for word in (" transpose(", " copy(") if word in layer.lower(*turned).compile().as_text()]


@pytest.mark.parametrize(
    ("axes", "is_loop"),
    [
        ({"q": 0, "k": 0, "v": 0}, False),
        ({"q": 0, "k": None, "v": None}, True),
        pytest.param({"q": 0, "k": 0, "v": 0, "bias": 0, "kv_lengths": None}, False, marks=slow),
        pytest.param({"q": 0, "k": None, "v": None, "page_table": 0, "kv_lengths": 0}, False, marks=slow),
    ],
    ids=["joined", "shared keys", "bias", "paged"],
)
@pytest.mark.parametrize("device", ["simulator"], indirect=True)
def test_vmap(put, axes, is_loop):
    arrays = (x.reshape(2, 2, *x.shape[1:]) for x in attentions.operands(4, 2, 5, 16, 32, 1))
    named = dict(zip("qkv", arrays, strict=True)) | {"bias": attentions.normal(2, 5, 16)}
    named |= {"kv_lengths": np.int32([[16, 7], [3, 9]]), "page_table": np.int32([[[1], [0]], [[1], [1]]])}
    given = {name: named[name][0] if axis is None else named[name] for name, axis in axes.items()}
    mapped = jax.vmap(lambda named: causal(**named, return_lse=True), [axes])
    assert ("scan" in str(jax.make_jaxpr(mapped)(given))) == is_loop
    results = mapped(*put(given))
    for i in range(2):
        own = {name: x if axes[name] is None else x[i] for name, x in given.items()}
        q, k, v, pages = *map(own.pop, "qkv"), own.pop("page_table", np.arange(2)).ravel()
        check_in_jax([x[i] for x in results], q, k[pages], v[pages], **own)


@slow
@pytest.mark.parametrize("device", ["simulator"], indirect=True)
def test_vmap_keeps_each_entrys_dropout(put):
    arrays = put(*(np.stack([x, x]) for x in attentions.operands(1, 2, 5, 9, 32, 1)))
    for seeds in put(np.int32([3, 3]), np.int32([3, 4])):
        first, second = jax.vmap(lambda q, k, v, seed: dropping(q, k, v, seed=seed))(*arrays, seeds)
        assert (first == second).all() == (seeds[0] == seeds[1])


@pytest.mark.parametrize("device", ["simulator"], indirect=True)
def test_what_jax_cannot_have_is_refused(put):
    q, k, v = put(*attentions.operands(1, 2, 5, 9, 32, 1))
    for message, call in {
        "`k` is being differentiated": lambda: jax.grad(lambda k: causal(q, k, v).sum())(k),
        "JAX arrays are immutable": lambda: causal(q, k, v, out=q),
        "one head size": lambda: jax.jit(causal)(q[..., :8], k, v),
        "`scale` must be None, or a finite number": lambda: jax.jit(causal)(q, k, v, scale=0.5),
        "`window` must be a pair": lambda: jax.jit(causal)(q, k, v, window=(3, 0)),
        "`dropout` needs a `seed`": lambda: dropping(q, k, v),
        "`k` must be a": lambda: causal(q, 0, v),
    }.items():
        with pytest.raises((TypeError, ValueError), match=message):
            call()
