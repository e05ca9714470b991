"""Delete each wait, fence and arrival of the real GEMM in turn. The simulator must say that something is wrong."""

import copy
import re
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import warpsmith as ws
from tests.blackwell.cards import PLAIN, kind, tcgen05
from tests.exact_operands import operand, values
from tests.support import assert_exact, bf16, f32, integers, product
from warpsmith import ir
from warpsmith.functions import warm
from warpsmith.operators import menu, plans
from warpsmith.parts import PingPong
from warpsmith.runtime.program import Program

SYNCHRONISES = re.compile("wait|fence|arrive|sync_|commit")

HARMLESS = {
    "scheduling_fence": "it orders no memory, and only steers ptxas",
    "fence_mbarrier_init": "without a cluster, sync_block() already publishes the barriers to all who use them",
}
"""The deletions that the PTX memory model allows, by atom."""
SPARE_IN_TCGEN05 = {
    ("sync_block", "Pipeline.__init__"): "the allocation's follows",
    ("griddepcontrol_wait", "tcgen05_gemm"): "only groups and an epilogue's operands are read before a stage is full",
    ("fence_after_thread_sync", "Accumulators.fill"): "the first stage's follows",
    ("sync_warp", "Accumulators.take"): "the load is the whole warp's, and one lane's fence covers it here",
    ("sync_warp", "Accumulators.held_by"): "simulated lanes never stay apart",
    ("fence_proxy_async", "StealingScheduler._answer"): "a read before an asynchronous write needs none here",
    ("mbarrier_wait", "Pipeline._wait_until_empty", "Pipeline.drain"): "here a thread's commits arrive in order",
}
"""What the simulator lets go, by atom and innermost functions. Hardware may still want it."""


def without(block, doomed):
    kept = [copy.copy(statement) if statement.blocks else statement for statement in block if statement is not doomed]
    for statement in kept:
        if statement.blocks:
            statement.blocks = tuple(without(inner, doomed) for inner in statement.blocks)
    return kept


def small(*cluster, **parts):
    return menu.choice(128, 64, 2, cluster, stages=2, **parts)


KERNELS = {
    "alone": (small(), {}),
    "cluster": (small(2, 1), {}),
    "pingpong": (small(2, 1, team=PingPong), {}),
    "square-cluster": (small(2, 2), {}),
    "cluster-split-k": (small(1, 1, 2), {}),
    "converter": (small(), {"precision": "tf32"}),
    "gather": (small(), {}),
}


@pytest.mark.parametrize("name", [pytest.param(x, marks=[pytest.mark.slow] * (i > 2)) for i, x in enumerate(KERNELS)])
def test_every_deletion_is_diagnosed_or_known_to_be_harmless(monkeypatch, name):
    (choice, options), dtype = KERNELS[name], f32 if name == "converter" else bf16
    config, (down, across, deep) = choice.config, choice.config.cluster
    k = 384 // dtype.itemsize * deep
    a, b = integers(3 * 128 * down, k, dtype=dtype), integers(k, 64 * across, dtype=dtype, seed=1)
    left = ws.Indexed(a, np.arange(len(a)), 0) if name == "gather" else a
    monkeypatch.setattr(menu, "CHOICES", (choice,))
    with ws.simulator(sms=config.cluster.size):
        harmless = {*HARMLESS} - ({"fence_mbarrier_init"} if config.cluster.size > 1 else set())
        check_deletions(monkeypatch, lambda: ws.matmul(left, b, **options), product(a, b), harmless, "wgmma_gemm")


@pytest.mark.parametrize("name", ["static", pytest.param("narrow pairs", marks=pytest.mark.slow)])
def test_every_deletion_in_the_tcgen05_gemm(monkeypatch, name):
    group = PLAIN[name].config.group
    a, w = operand(kind("mxfp8+"), 4 * 128 * group, 256), operand(kind("mxfp8+"), 128, 256, seed=1)
    harmless = {*HARMLESS, *SPARE_IN_TCGEN05} - ({"fence_mbarrier_init"} if group > 1 else set())
    with tcgen05(name, sms=group, stages=2):
        multiply = partial(ws.matmul, a, w.T)
        check_deletions(monkeypatch, multiply, values(a) @ values(w).T, harmless, "tcgen05_gemm")


def check_deletions(monkeypatch, multiply, expected, harmless, kernel_name):
    traced, kernels = plans._program, []

    def changed(change):
        def program(*arguments):
            kernels.append(kernel := traced(*arguments).kernel)
            return Program(replace(kernel, body=change(kernel.body)))

        monkeypatch.setattr(plans, "_program", program)
        monkeypatch.setattr(warm, "CALLS", {})
        return multiply()

    assert_exact(changed(lambda body: body), expected)
    steps = [one for one in ir.walk(kernels[0].body) if isinstance(one, ir.Call) and SYNCHRONISES.search(one.atom.name)]
    assert len(steps) >= 18

    unnoticed = []
    for step in steps:
        name, deletion = step.atom.name, partial(without, doomed=step)
        callers = [frame.function for frame in step.location[::-1]]
        if harmless & {name, (name, callers[0]), (name, *callers[:2])}:
            assert_exact(changed(deletion), expected)
            continue
        try:
            changed(deletion)
            unnoticed.append(f"nothing noticed that {name} was gone:\n{step.location}")
        except ws.SimulationError as error:
            assert f'{kernel_name}.py", line' in str(error)
            print(f"without {name} ({step.location[-1].function}): {str(error).splitlines()[0]}")
    assert not unnoticed, "\n".join(unnoticed)
