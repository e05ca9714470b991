"""Generated C++ for groups: the plain, mixed and gated families."""

import random
import re
import shlex
from functools import cache
from unittest.mock import patch

import numpy as np
import pytest

import warpsmith as ws
from tests import exact_operands
from tests.export.rigs import Arena, GpuRig, SimulatedRig, generate, needs_nvcc, run
from tests.groups import grouped
from tests.support import ROOT, assert_exact, bf16, f32, integers
from warpsmith.export import jobs, library
from warpsmith.operators import tuned
from warpsmith.runtime.simulator import Simulator
from warpsmith.tuning import shapes, store
from warpsmith.tuning.workload import name_of

slow = pytest.mark.slow
INVALID = 1
UNEVEN = (0, 70, 1, 0, 19)
WON = shapes.GroupedMatmul(m=96, n=72, k=128, groups=5, gather=True, bias=True)
EPILOGUE = "def f(accum, alpha, scale):\n D = alpha * accum * scale\n sums = sum(D)\n return D, sums"
ROWS = {
    "plain": ["grouped_gemm,bf16,,,,yes,yes"],
    "family": [
        "grouped_gemm,f32",
        "grouped_gemm,e4m3,,f16",
        "grouped_gemm,fp8_row,,,,,yes",
        "mixed_grouped_gemm,f16",
        "mixed_grouped_gemm,bf16,i8_row",
        "mixed_grouped_gemm,e4m3,i4_g128,bf16",
        "gated_grouped_gemm,f16,,,silu,yes,yes",
    ],
    "ampere": ["grouped_gemm,bf16,,,,yes,yes", "mixed_grouped_gemm,f16", "gated_grouped_gemm,f16,,,silu,yes,yes"],
}
OPTIONS = {
    "menu": ["--operation", "grouped_gemm", "--dtype", "bf16"],
    "epilogue": [
        *("--operation", "grouped_gemm", "--shapes", "96x72x128x5", "--out-dtype", "f32"),
        *("--epilogue", EPILOGUE, "--operand", "alpha=b:f32,scale=m:f32,sums=n"),
    ],
}
_HEADER = "m,n,k,groups,operation,dtype,b_dtype,out_dtype,activation,bias,gather"


def slowest(shape):
    return name_of(shape.workload(Simulator()).operators(every=False)[-1])


@cache
def rig_of(kind, name, root):
    folder, options = root / f"{kind.__name__}-grouped-{name}", OPTIONS.get(name)
    if name in ROWS:
        table = root.parent / f"{folder.name}-{random.getrandbits(64)}.csv"
        table.write_text("\n".join([_HEADER, *(f"96,72,{128 if name == 'plain' else 384},5,{x}" for x in ROWS[name])]))
        options = ["--shapes", table]
    with patch.dict("os.environ", WARPSMITH_TUNING_FILE=f"{folder}.json"):
        store.save(kind.card(), tuned.key(WON.workload(Simulator()).problem), {"operator": slowest(WON)})
        return kind(folder, ["-a", "80" if name == "ampere" else "90-real", *options])


@pytest.fixture
def rig(device, shared_folder):
    return lambda name: rig_of(GpuRig if device.is_gpu else SimulatedRig, name, shared_folder)


def multiplied(rig, row, sizes, n, k, /, spare=6, shift=0, **changes):
    """The status and the operator, after checking any result. `spare` rows lie in no group, and must not change."""
    cells = dict(zip(_HEADER.split(","), ["1", "1", "1", "1", *row.split(",")], strict=False))
    shape, arena, arrays = shapes.parse({name: x for name, x in cells.items() if x}), Arena(1 << 24), {}
    m, count, offsets = sum(sizes) + spare, len(sizes), np.cumsum(sizes, dtype=np.int32)
    weights = ("gate", "up") if "gated" in row else ("b",)
    element = shape.example().workload(Simulator()).written[0].array.dtype.numpy
    values, rows = {}, 33 if shape.gather else m
    for seed, label in enumerate(("a", *weights)):
        kind, extents = shape.operand_kinds[seed > 0], (count, n) if seed else (rows,)
        x = exact_operands.operand(kind, *extents, k, seed=seed)
        parts = x.arrays() if isinstance(x, ws.ScaledOperand) else {"quantized": x}
        data, values[label] = arena.place(parts.pop("quantized"), shift=shift), exact_operands.values(x)
        arrays[label] = data.swapaxes(-1, -2) if seed else data
        for name, part in parts.items():
            arrays[f"{label}_{name}"] = arena.place(part, shift=shift)[..., 0 if x.mode[1] == k else slice(None)]
    if shape.gather:
        arrays["a_index"] = index = arena.place(np.random.default_rng(0).integers(-1, rows + 1, m, np.int32))
        values["a"] = np.pad(values["a"], ((0, 1), (0, 0)))[index]
    products = []
    for seed, label in enumerate(weights):
        bias = integers(count, n, dtype=element, seed=seed) * shape.bias
        arrays[f"{label}_bias".removeprefix("b_")] = arena.place(bias)
        finish = lambda x, g, *_, bias=bias: x + bias[g].astype(np.float64)  # noqa: E731
        products.append(grouped(values["a"], values[label].mT, offsets, finish)[: sum(sizes)])
    arrays |= {"offsets": arena.place(offsets), "out": arena.place(np.full((m, n), 77, element))}
    numbers = {"m": m, "n": n, "k": k, "groups": count, "rows": rows} | changes
    status, operator = run(rig, shape.function_name(), arena, arrays, **numbers)
    if not status and numbers["m"]:
        result, untouched = np.split(arrays["out"], [sum(sizes)])
        assert (untouched == 77).all()
        if products[1:]:
            expected = products[0] * (1 + np.tanh(products[0] / 2)) / 2 * products[1]
            np.testing.assert_allclose(result.astype(np.float64), expected, rtol=2e-3, atol=0.25)
        else:
            assert_exact(result, products[0])
    return status, operator


@needs_nvcc
@pytest.mark.parametrize(
    ("sizes", "n", "k", "shift"),
    [((3, 0, 40), 72, 136, 0), ((9,), 8, 8, 0), ((0, 0), 8, 8, 0), ((2, 0, 5), 7, 13, 1)],
    ids=["uneven", "one", "empty", "ragged"],
)
def test_gathered_rows_with_a_bias_for_each_group(rig, sizes, n, k, shift):
    status, operator = multiplied(rig("plain"), ROWS["plain"][0], sizes, n, k, shift=shift)
    assert status == 0 and ("any_any_any" in operator) == bool(shift), rig("plain").library.last_error()


@needs_nvcc
def test_a_winner_serves_any_number_of_rows_to_pick_from(rig):
    assert multiplied(rig("plain"), ROWS["plain"][0], UNEVEN, WON.n, WON.k) == (0, slowest(WON))


@needs_nvcc
@pytest.mark.parametrize(
    ("changes", "said"),
    [({"groups": 0}, "`groups` is 0"), ({"rows": 0}, "`rows` is 0"), ({"offsets": None}, "`offsets` is null")],
)
def test_bad_arguments(rig, changes, said):
    assert multiplied(rig("plain"), ROWS["plain"][0], (4, 4), 8, 8, **changes)[0] == INVALID
    assert said in rig("plain").library.last_error()


@needs_nvcc
def test_no_tokens_leave_nothing_to_do(rig):
    assert multiplied(rig("plain"), ROWS["plain"][0], (4, 4), 8, 8, m=0, rows=0) == (0, None)


@slow
@needs_nvcc
@pytest.mark.parametrize(("name", "row"), [(name, row) for name in ("family", "ampere") for row in ROWS[name]])
@pytest.mark.parametrize("case", [(UNEVEN, 72, 256, 0), ((2, 0, 5), 7, 138, 1)], ids=["aligned", "ragged"])
def test_each_family(rig, name, row, case):
    status, operator = multiplied(rig(name), row, *case[:3], shift=case[3])
    assert status == 0 and (".sm80" in operator) == (name == "ampere"), rig(name).library.last_error()


@slow
@needs_nvcc
def test_an_epilogue_with_a_value_for_each_group_and_a_reduction(rig):
    arena, offsets, m = Arena(), np.cumsum(UNEVEN, dtype=np.int32), sum(UNEVEN)
    a, b = integers(m, 64, dtype=bf16), integers(5, 72, 64, dtype=bf16, seed=1).mT
    given = {"a": a, "b": b, "offsets": offsets, "alpha": np.arange(5, dtype=f32), "scale": integers(m, dtype=f32)}
    given |= {"d": np.zeros((m, 72), f32), "sums": np.ones(72, f32)}
    arrays = {name: arena.place(x) for name, x in given.items()}
    name, sizes = "grouped_gemm_bf16_to_f32_epilogue", {"m": m, "n": 72, "k": 64, "groups": 5}
    assert run(rig("epilogue"), name, arena, arrays, ("d", "sums"), **sizes)[0] == 0
    expected = grouped(a, b, offsets, lambda x, g, *_: x * g) * given["scale"][:, None]
    assert_exact(arrays["d"], expected)
    assert_exact(arrays["sums"], expected.sum(0) + 1)


@slow
@needs_nvcc
def test_it_chooses_as_python_does_and_repacks_nothing(shared_folder):
    rig, draw = rig_of(SimulatedRig, "menu", shared_folder), random.Random(0)
    function = rig.library["grouped_gemm_bf16"]
    for _ in range(60):
        m, count = (int(2 ** draw.uniform(0, most)) for most in (16, 8))
        n, k = (8 * int(2 ** draw.uniform(0, 11)) for _ in range(2))
        strides, sizes = {"a": (k, 1), "b": (n * k, 1, k), "out": (n, 1)}, {"m": m, "n": n, "k": k, "groups": count}
        arguments = function.arguments({name: (None, x) for name, x in strides.items()}, **sizes)
        with rig.on_device(1):
            name, size = function.operator(arguments).decode(), function.workspace_size(arguments)
        workload = shapes.GroupedMatmul(**sizes).workload(Simulator())
        seconds = {name_of(x): x.seconds(workload.problem, workload.device) for x in workload.operators(every=False)}
        assert seconds[name] == pytest.approx(min(seconds.values()), rel=1e-9) and size == 0, sizes  # mirror images tie


@slow
@needs_nvcc
@pytest.mark.parametrize("case", [(UNEVEN, 72, 136), ((1, 0, 2) * 12, 16, 64)], ids=["uneven", "many"])
def test_the_whole_menu(rig, case):
    assert multiplied(rig("menu"), "grouped_gemm,bf16", *case)[0] == 0


@pytest.mark.gpu
@needs_nvcc
def test_large_groups(shared_folder):
    assert multiplied(rig_of(GpuRig, "menu", shared_folder), "grouped_gemm,bf16", (900, 0, 1300, 7), 1024, 512)[0] == 0


_COMMANDS = re.findall(
    r"^(?:\|.*`)?warpsmith generate ([^`#\n]*)", (ROOT / "docs/from-tensorrt-llm.md").read_text(), re.M
)


@pytest.mark.parametrize("command", _COMMANDS)
@pytest.mark.slow
def test_the_commands_for_tensorrt_llms_families(tmp_path, monkeypatch, command):
    """Every function is posed, and one of them is planned for each architecture."""

    def some(work):
        return (jobs._do(x) if x.shape == work[-1].shape else jobs.Done([], []) for x in work)

    monkeypatch.setattr(library, "run", some)
    assert "ws_" in generate(tmp_path, *shlex.split(command), "-o", tmp_path, "--dry-run").stdout
