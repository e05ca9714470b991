"""The readers, on bytes that NumPy packs from each format's description."""

import numpy as np
import pytest

import warpsmith as ws
from tests.quantized import e4m3
from tests.support import assert_exact, bf16, f16, f32, integers, product
from warpsmith import checkpoints

E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
N, K = 24, 160


def random(limit, *shape):
    return np.random.default_rng([limit, *shape]).integers(0, limit, shape)


def scales(*shape, dtype=f16):
    return ((1 + random(15, *shape)) / 64).astype(dtype)


def words(codes, bits, order=None):
    """Int32 along the last axis, padded with zeros. Field i of a word holds neighbour `order[i]`."""
    count = 32 // bits
    neighbours = np.pad(codes, ((0, 0), (0, -codes.shape[1] % count))).reshape(len(codes), -1, count)
    fields = neighbours[..., order or slice(None)] % 2**bits * 2 ** (bits * np.arange(count))
    return fields.sum(-1).astype(np.uint32).view(np.int32)


def nibbles(codes):
    return (codes[..., 0::2] + 16 * codes[..., 1::2]).astype(np.uint8)


def stored(device, tensors):
    return {name: device.put(np.array(x, order="C")) if isinstance(x, np.ndarray) else x for name, x in tensors.items()}


def read(device, reader, expected, **tensors):
    """The weight, once its values are checked, and the names of the stored tensors whose memory it uses."""
    weight = reader(**(placed := stored(device, tensors)))
    assert (weight.shape, weight.k_axis) == (expected.shape, -1)
    np.testing.assert_array_equal(device.get(ws.dequantize(weight)), expected.astype(f32))
    address = (lambda x: x.data_ptr()) if device.is_gpu else (lambda x: x.ctypes.data)
    used = {address(x) for x in weight.arrays().values()}
    return weight, {name for name, x in placed.items() if hasattr(x, "shape") and address(x) in used}


GROUPS = {
    "runs": np.arange(K) // 64,
    "shuffled": np.random.default_rng(0).permutation(K) // 64,
    "uneven": random(3, K),
}
TABLES = {"runs": set(), "shuffled": {"order"}, "uneven": {"group_index"}}


def gptq_layer(bits=4, groups=GROUPS["runs"], less=1):
    q, z, s = random(2**bits, K, N), random(2**bits, 3, N), scales(3, N)
    z[0, :2] = 0, 2**bits - 1
    tensors = {"qweight": words(q.T, bits).T, "qzeros": words(z - less, bits), "scales": s}
    return ((q - z[groups]) * s[groups].astype(f32)).T, tensors


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("groups", GROUPS)
def test_gptq(device, bits, groups):
    expected, tensors = gptq_layer(bits, GROUPS[groups])
    weight, shared = read(device, checkpoints.gptq, expected, **tensors, g_idx=GROUPS[groups].astype(np.int32))
    assert weight.arrays().keys() & {"order", "group_index"} == TABLES[groups] and shared == {"scales"}


@pytest.mark.parametrize("groups", GROUPS)
def test_what_is_read_multiplies_as_it_is(device, groups):
    expected, tensors = gptq_layer(groups=GROUPS[groups])
    weight = checkpoints.gptq(**stored(device, tensors | {"g_idx": GROUPS[groups].astype(np.int32)}))
    x = integers(5, K, dtype=f16)
    assert_exact(device.get(ws.matmul(device.put(x), weight.T, out_dtype="f32")), product(x, expected.T))


def test_gptq_v2_without_a_g_idx(device):
    expected, tensors = gptq_layer(less=0)
    read(device, checkpoints.gptq, expected, **tensors, checkpoint_format="gptq_v2", bias=scales(N))


@pytest.mark.parametrize("size", [32, K])
def test_awq(device, size):
    q, z, s, order = random(16, K, N), random(16, K // size, N), scales(K // size, N), [0, 2, 4, 6, 1, 3, 5, 7]
    expected = ((q - z.repeat(size, 0)) * s.astype(f32).repeat(size, 0)).T
    read(device, checkpoints.awq, expected, qweight=words(q, 4, order), qzeros=words(z, 4, order), scales=s)


@pytest.mark.parametrize(
    ("bits", "points", "groups"),
    [(4, None, None), (8, None, None), (4, "packed", "runs"), (8, "packed", "shuffled"), (4, "int8", "shuffled"),
     (4, None, "uneven")],
)  # fmt: skip
def test_compressed_tensors_integers(device, bits, points, groups):
    n, k, half = 21, K if groups else K - 2, 2 ** (bits - 1)
    q, z, s = random(2**bits, n, k) - half, (random(2**bits, n, 3) - half) * bool(points), scales(n, 3, dtype=bf16)
    index = GROUPS[groups or "runs"][:k]
    weight, shared = read(
        device,
        checkpoints.compressed_tensors,
        (q - z[:, index]) * s[:, index].astype(f32),
        weight_packed=words(q + half, bits),
        weight_scale=s,
        weight_shape=np.array([n, k]),
        weight_zero_point={"packed": words(z.T + half, bits).T, "int8": z.astype(np.int8)}.get(points),
        weight_g_idx=index.astype(np.int32) if groups else None,
    )
    assert weight.arrays().keys() & {"order", "group_index"} == TABLES[groups or "runs"]
    assert ("weight_packed" in shared) == (groups != "shuffled")


def test_nvfp4_and_its_two_global_scales(device):
    codes, s, inverse = random(16, N, K), scales(N, K // 16, dtype=e4m3), np.array([2688 / 0.3], f32)
    expected, data = E2M1[codes] * s.astype(f32).repeat(16, 1) * (1 / inverse), nibbles(codes)
    tensors = {"weight": data, "weight_scale": s, "weight_scale_2": (1 / inverse).reshape(())}
    assert read(device, checkpoints.modelopt, expected, **tensors, input_scale=inverse)[1] == set(tensors)
    tensors = {"weight_packed": data, "weight_scale": s, "weight_global_scale": inverse}
    assert read(device, checkpoints.compressed_tensors, expected, **tensors)[1] == {"weight_packed", "weight_scale"}


@pytest.mark.parametrize(
    ("reader", "shape", "block"),
    [
        ("modelopt", (), (130, 260)), ("modelopt", (130,), (1, 260)), ("modelopt", (2, 1, 3, 1), (128, 128)),
        ("compressed_tensors", (1,), (130, 260)), ("compressed_tensors", (130, 1), (1, 260)),
        ("compressed_tensors", (2, 3), (128, 128)), ("deepseek", (2, 3), (128, 128)),
    ],
)  # fmt: skip
def test_fp8(device, reader, shape, block):
    data, s = (random(31, 130, 260) - 15).astype(e4m3), np.asarray(scales(*shape, dtype=f32))
    spread = s.reshape(-(-130 // block[0]), -1).repeat(block[0], 0).repeat(block[1], 1)[:130, :260]
    tensors = {"weight": data, "weight_scale" + "_inv" * (reader == "deepseek"): s}
    options = {"block_structure": [128, 128]} if (reader, shape) == ("compressed_tensors", (2, 3)) else {}
    weight, shared = read(device, getattr(checkpoints, reader), data.astype(f32) * spread, **tensors, **options)
    assert weight.mode == block and shared == set(tensors)


def test_mxfp4_experts(device):
    codes, exponents = random(16, 2, 6, 3, 32), 120 + random(12, 2, 6, 3)
    expected = (E2M1[codes] * np.exp2(exponents - 127)[..., None]).reshape(2, 6, 96)
    _, shared = read(device, checkpoints.mxfp4, expected, blocks=nibbles(codes), scales=exponents.astype(np.uint8))
    assert shared == {"blocks", "scales"}


def test_torch_tensors():
    torch = pytest.importorskip("torch")
    q, s = random(16, 8, 64), scales(8, 2)
    tensors = {"weight_packed": words(q, 4), "weight_scale": s, "weight_shape": np.array([8, 64])}
    weight = checkpoints.compressed_tensors(**{name: torch.from_numpy(x) for name, x in tensors.items()})
    np.testing.assert_array_equal(ws.dequantize(weight).numpy(), (q - 8) * s.astype(f32).repeat(32, 1))


GPTQ, FP8, FP4 = gptq_layer()[1], np.zeros((192, 256), e4m3), np.zeros((4, 32), np.uint8)
INT4 = {"weight_packed": np.zeros((4, 8), np.int32), "weight_scale": scales(4, 2)}


@pytest.mark.parametrize(
    ("reader", "tensors", "message"),
    [
        ("gptq", GPTQ | {"checkpoint_format": "marlin"}, "`checkpoint_format` must be"),
        ("gptq", GPTQ | {"qweight": GPTQ["scales"]}, "`qweight` is f16, and must be i32"),
        ("gptq", GPTQ | {"qzeros": None}, "`qzeros` is missing"),
        ("gptq", GPTQ | {"qzeros": GPTQ["qzeros"][:, :2]}, "only 4 or 8 bits"),
        ("gptq", GPTQ | {"g_idx": np.zeros(5, np.int32)}, r"`g_idx` is \(5,\), and must be \(160,\)"),
        ("gptq", GPTQ | {"g_idx": np.arange(K)}, "`g_idx` runs from 0 to 159, and the scales have 3 groups"),
        ("gptq", GPTQ | {"group_size": 32}, "`group_size` says 32"),
        ("awq", GPTQ, r"`scales` is \(3, 24\), and must be \(3, 192\)"),
        ("deepseek", {"weight": FP8, "weight_scale_inv": scales(3, 2)}, "`weight_block_size` says 128"),
        ("modelopt", {"weight": FP4, "weight_scale": scales(4, 4, dtype=e4m3)}, "`weight_scale_2` is missing"),
        ("modelopt", {"weight": FP4, "weight_scale": scales(8, 2, dtype=f32)}, "only NVFP4 and fp8"),
        ("compressed_tensors", {"weight": FP8, "weight_scale": scales(2, 2)}, "in doubt; pass `block_structure`"),
        ("compressed_tensors", {"weight_scale": scales(2, 2)}, "pass `weight` or `weight_packed`"),
        ("compressed_tensors", INT4, r"`weight_shape` must be \(4, K\)"),
        ("compressed_tensors", INT4 | {"weight_shape": (4, 63)}, "must be even"),
        ("mxfp4", {"blocks": FP4, "scales": FP4}, r"must be \(..., N, K / 32, 16\)"),
    ],
)
def test_bad_input(reader, tensors, message):
    with pytest.raises((TypeError, ValueError), match=message):
        getattr(checkpoints, reader)(**tensors)


def test_sizes_may_be_numpy_integers():
    weight = checkpoints.compressed_tensors(**INT4, weight_shape=list(np.array([4, 64])), group_size=np.int64(32))
    assert weight.shape == (4, 64) and weight.mode == (1, 32)
