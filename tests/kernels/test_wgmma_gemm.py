"""The kernel in each configuration, whichever one the cost model would choose."""

import itertools
from dataclasses import replace
from functools import partial
from math import prod

import numpy as np
import pytest
import torch

import warpsmith as ws
from tests.support import assert_exact, bf16, f16, f32, integers, laid_out, product, sass
from warpsmith.functions import warm
from warpsmith.operators import menu, plans
from warpsmith.operators.menu import choice as configured
from warpsmith.operators.offers import OFFERS
from warpsmith.parts import ClusterSplitKScheduler, ParallelSplitKScheduler, PingPong, SplitKScheduler, StreamKScheduler

OTHERS = configured(256, 128, 2, (1, 2)), configured(128, 96, 2, (2, 2))


def name(choice):
    return choice.name


def sampled(choices):
    """The quick tests take the first of each kind, and leave the others to the slow ones."""
    kinds = [(*choice.traits(), choice.config.scheduler, choice.config.consumers) for choice in choices]
    return [
        pytest.param(x, marks=[pytest.mark.slow] * (kinds[i] in kinds[:i]), id=x.name) for i, x in enumerate(choices)
    ]


@pytest.fixture
def force(monkeypatch):
    """Make the functions use one configuration."""

    def only(choice, **changes):
        monkeypatch.setattr(menu, "CHOICES", (choice._replace(config=replace(choice.config, **changes)),))
        monkeypatch.setattr(menu, "CONVERTING", menu.CHOICES)
        monkeypatch.setattr(warm, "CALLS", {})

    return only


@pytest.mark.parametrize("choice", sampled(menu.CHOICES + menu.FURTHER + OTHERS))
@pytest.mark.parametrize("majors", [("row", "column"), ("column", "row")], ids="-".join)
def test_every_configuration_on_a_ragged_problem(device, force, choice, majors):
    force(choice, stages=2, band=2)
    (tile_m, tile_n, tile_k), cluster = choice.config.tile, choice.config.cluster
    m, n, k = 2 * tile_m * cluster.m + 9, tile_n * cluster.n + 24, 2 * tile_k + 8
    a, b = laid_out(integers(m, k), majors[0]), laid_out(integers(k, n, seed=1), majors[1])
    assert_exact(device.get(ws.matmul(device.put(a), device.put(b))), product(a, b))


@pytest.mark.parametrize("choice", sampled(menu.CHOICES + menu.FURTHER + OTHERS))
def test_every_configuration_with_epilogues_on_a_ragged_problem(device, force, choice):
    force(choice)
    m, n = choice.config.tile[0] + 9, choice.config.tile[1] + 8
    a, b, up, c = integers(m, 16), integers(16, n, seed=1), integers(16, n, seed=2), integers(m, n, dtype=f32)
    x, (a_, b_, up_, c_) = product(a, b), map(device.put, (a, b, up, c))
    results = ws.matmul(a_, b_, c=c_, bias=c_[0], epilogue=lambda y: (y, y.sum(0), y.max(1)))
    y = x + c + c[0]
    for result, expected in zip(results, (y, y.sum(0), y.max(1)), strict=True):
        assert_exact(device.get(result), expected)
    if choice.suits(products=2):
        assert_exact(device.get(ws.gated_matmul(a_, b_, up_, activation="relu")), np.maximum(x, 0) * product(a, up))


@pytest.mark.parametrize("steps", range(1, 8))
@pytest.mark.parametrize("team", [{"consumers": 1}, {"consumers": 2, "team": PingPong}], ids=["alone", "pingpong"])
def test_three_stages_with_any_number_of_steps_and_three_tiles_a_block(device, force, steps, team):
    force(configured(64, 64, cluster=(2, 1), **team), stages=3)
    rows = 128 * 3 * (4 * 132 if device.is_gpu else 1)
    a, b = integers(rows, 64 * steps), integers(64 * steps, 64, seed=1)
    with ws.simulator(sms=2):
        assert_exact(device.get(ws.matmul(device.put(a), device.put(b))), product(a, b))


@pytest.mark.parametrize(
    ("scheduler", "cluster"),
    [
        *itertools.product((SplitKScheduler, StreamKScheduler), ((1, 1), (2, 1))),
        (ParallelSplitKScheduler, (1, 1)),
        (ClusterSplitKScheduler, (1, 1, 3)),
    ],
    ids=lambda x: getattr(x, "NAME", str(x)),
)
@pytest.mark.parametrize(
    ("patches", "k"),
    [(2, 840), *(pytest.param(*x, marks=pytest.mark.slow) for x in ((5, 520), (1, 1000), (7, 264), (6, 64)))],
)
def test_split_k_with_an_epilogue_on_a_ragged_problem(device, force, patches, k, scheduler, cluster):
    """With six clusters: splits of unequal length, a whole wave before the split one, and nothing to split."""
    force(configured(64, 32, 1, cluster, scheduler=scheduler), stages=2)
    m = (patches + (patches > 5) * 132 * device.is_gpu) * 64 * cluster[0] - 3
    a, b, nan = integers(m, k), integers(k, 24, seed=1), device.put(np.full((m, 24), np.nan, bf16))
    with ws.simulator(sms=6 * prod(cluster)):
        for _ in range(2):  # the second call may well get the scratch memory of the first
            results = ws.matmul(*map(device.put, (a, b)), c=nan, beta=0, epilogue=lambda x: (abs(x), x.sum(0)))
            for result, expected in zip(results, (abs(product(a, b)), product(a, b).sum(0)), strict=True):
                assert_exact(device.get(result), expected)


SPLITTING = {choice.config.scheduler: choice for choice in menu.CHOICES if choice.config.scheduler.SPLITS_K}


@pytest.mark.gpu
@pytest.mark.parametrize("choice", SPLITTING.values(), ids=name)
def test_two_streams_split_k_at_once_and_get_the_bits_of_a_serial_run(force, choice):
    force(choice)
    problems = [[torch.randn(rows, 16384, device="cuda").bfloat16() for rows in (16, 128)] for _ in range(2)]
    serial, streams = [ws.matmul(a, w.T, out_dtype=f32) for a, w in problems], [torch.cuda.Stream() for _ in problems]
    results = [[], []]
    torch.cuda.synchronize()
    for _, i in itertools.product(range(1000), range(2)):
        with torch.cuda.stream(streams[i]):
            results[i].append(ws.matmul(problems[i][0], problems[i][1].T, out_dtype=f32))
    torch.cuda.synchronize()
    for (a, w), expected, got in zip(problems, serial, results, strict=True):
        torch.testing.assert_close(expected.double(), a.double() @ w.double().T, atol=0.05, rtol=0)
        assert (torch.stack(got) == expected).all()


PRECISIONS = {"tf32": f32, "3xtf32": f32, "bf16x9": f32, "int8": np.int8, "int4": np.int8}


def fits(choice, precision, k_major):
    """`k_major` is of the caller's A and B."""
    dtype = ws.dtypes.dtype(PRECISIONS[precision])
    (named,) = (one for one in OFFERS[dtype, dtype].precisions if one.name == precision)
    return choice.config.fitted(named, dtype, k_major[:: 1 - 2 * choice.swapped])


def other_widths():
    """Three pairs of layouts give each operand both of its own. Without a GPU, the fourth has one configuration."""
    for precision, k_major in itertools.product(PRECISIONS, ((1, 1), (0, 0), (1, 0), (0, 1))):
        converts = not all(k_major) or precision not in ("tf32", "int8")
        for i, choice in enumerate(menu.choices(converts, every=False)):
            if fits(choice, precision, k_major):
                label = f"{choice.name}-{precision}-{'mk'[k_major[0]]}{'nk'[k_major[1]]}"
                marks = [pytest.mark.slow] * (k_major != (1, 0) or (i > 0 and not choice.swapped))
                marks += [pytest.mark.gpu] * (k_major == (0, 1) and i > 0)
                yield pytest.param(choice, precision, k_major, id=label, marks=marks)


OTHER_WIDTHS = list(other_widths())


@pytest.mark.parametrize(("choice", "precision", "k_major"), OTHER_WIDTHS)
@pytest.mark.halved
def test_every_configuration_in_every_precision_on_a_ragged_problem(device, force, choice, precision, k_major):
    force(choice)
    (tile_m, tile_n, _), dtype, majors = (
        choice.config.tile,
        PRECISIONS[precision],
        (("column", "row")[k_major[0]], ("row", "column")[k_major[1]]),
    )
    k = 600 // np.dtype(dtype).itemsize
    a, b = abs(integers(tile_m + 9, k, dtype=dtype)), abs(integers(k, tile_n + 24, dtype=dtype, seed=1))
    operands = (device.put(laid_out(x, major, fill=77)) for x, major in zip((a, b), majors, strict=True))
    assert_exact(device.get(ws.matmul(*operands, precision=precision)), product(a, b))


def programs_of(monkeypatch, work):
    """The programs that `work` would launch."""
    seen = []

    def record(schedule, *_):
        seen.extend(step.program for step in schedule.steps)
        return lambda *_: None

    monkeypatch.setattr(plans.Launches, "plan", record)
    monkeypatch.setattr(warm, "CALLS", {})
    with ws.simulator(time_limit=None):
        work()
    return seen


def assert_compiles_cleanly(program):
    binary = program.binary
    assert "#include" not in program.source
    assert (binary.resources.local_bytes, binary.resources.spilled_bytes) == (0, 0)
    assert binary.resources.registers > 0
    for complaint in ("warning", "serializ", "performance loss", "ignored"):
        assert complaint not in binary.log.lower(), binary.log


X = integers(256, 256)
EPILOGUES = {
    "plain": lambda: ws.matmul(X, X.T),
    "transposed-f16-to-f32": lambda: ws.matmul(X.astype(f16).T, X.astype(f16), out_dtype=f32),
    "ragged": lambda: ws.matmul(X, X[:, :255], out=X.copy()[:, :255]),
    "unaligned": lambda: ws.matmul(X[:, 1:], X[1:, 1:]),
    "bias-gelu": lambda: ws.matmul(X, X.T, bias=X[0], activation="gelu"),
    "residual": lambda: ws.matmul(X, X.T, c=X, alpha=2, beta=2),
    "everything": lambda: ws.matmul(X, X.T, c=X.astype(f32), bias=X[0], epilogue=lambda y: (y / X, y.sum(0), y.max())),
    "gated": lambda: ws.gated_matmul(X, X.T, X.T, return_products=True),
}


@pytest.mark.parametrize(
    ("choice", "kind"),
    [
        pytest.param(choice, kind, id=f"{name(choice)}-{kind}", marks=[pytest.mark.slow] * (i > 0))
        for (i, choice), kind in itertools.product(enumerate(menu.CHOICES + menu.FURTHER), EPILOGUES)
        if kind != "gated" or choice.suits(products=2)
    ],
)
@pytest.mark.halved
def test_no_spill_no_local_memory_and_no_serialised_wgmma(monkeypatch, force, choice, kind):
    force(choice)
    programs = programs_of(monkeypatch, EPILOGUES[kind])
    assert programs
    for program in programs:
        assert_compiles_cleanly(program)


@pytest.mark.slow
@pytest.mark.parametrize("turn", [0, pytest.param(1, marks=pytest.mark.gpu)])
@pytest.mark.parametrize("choice", menu.CHOICES, ids=name)
def test_every_layout_and_type_compiles_cleanly(monkeypatch, force, choice, turn):
    """The two halves only rename instructions, so they take turns, and a GPU's machine compiles the other turn."""
    turn += menu.CHOICES.index(choice)
    force(choice)
    for a_turned, b_turned, is_wide in itertools.product((0, 1), repeat=3):
        x = X.astype((bf16, f16)[(turn + a_turned + b_turned + is_wide) % 2])
        work = partial(ws.matmul, (x, x.T)[a_turned], (x, x.T)[b_turned], out_dtype=f32 if is_wide else x.dtype)
        assert_compiles_cleanly(programs_of(monkeypatch, work)[0])


@pytest.mark.parametrize(("choice", "precision", "k_major"), OTHER_WIDTHS)
@pytest.mark.halved
def test_every_precision_compiles_cleanly(monkeypatch, force, choice, precision, k_major):
    force(choice)
    x = X.astype(PRECISIONS[precision])
    a, b = x if k_major[0] else x.T, x.T if k_major[1] else x
    for options in ({}, {"bias": X[0], "alpha": 2, "activation": "relu"}):
        for program in programs_of(monkeypatch, partial(ws.matmul, a, b, precision=precision, **options)):
            assert_compiles_cleanly(program)


def test_the_machine_code_has_the_instructions_that_make_it_fast(monkeypatch, force, tmp_path):
    force(menu.CHOICES[0])
    (program,) = programs_of(monkeypatch, EPILOGUES["plain"])
    code = sass(program, tmp_path)
    assert code.count("HGMMA.64x256x16") == 4
    for instruction in ("UTMALDG.3D.MULTICAST", "UTMASTG", "STSM", "USETMAXREG"):
        assert instruction in code
    assert "MEMBAR.ALL.GPU" not in code
