"""Calls with ever new shapes and addresses must not take ever more memory."""

import gc
import itertools
import os
import random
import shutil
import subprocess
import sys
import weakref
from pathlib import Path

import pytest
import torch

import warpsmith as ws
from warpsmith.functions import runner, warm
from warpsmith.operators import builtin_operator
from warpsmith.runtime.simulator import Simulator

MIB = 2**20


def gated(x, w):
    return ws.gated_matmul(x, w[0].T, w[1].T)


def with_a_reduction(x, w):
    return ws.matmul(x, w[0].T, bias=w[1, :, 0], epilogue=lambda y: (y, y.sum(-1)))


def repacked(x, w):
    return ws.matmul(x[:, 1:], w[0, :, 1:].T)


def grouped(x, w):
    return ws.grouped_matmul(x, w.mT, torch.arange(1, 3, device=x.device) * (len(x) // 2))


def round_trip(x, w):
    return ws.dequantize(ws.quantize(x, "mxfp8"))


OPERATIONS = [lambda x, w: ws.matmul(x, w[0].T), gated, with_a_reduction, repacked, grouped, round_trip]


def calls(place, operations, repeats):
    """Each step calls an operation on sizes that it has not had, `repeats` times, each at other addresses."""
    chance = random.Random(0)
    sizes = list(itertools.product(range(130, 250), range(272, 384, 16), range(288, 512, 32)))
    chance.shuffle(sizes)
    for (m, n, k), operation in itertools.product(sizes, operations):
        x, w = (torch.ones(count + 1024, dtype=torch.bfloat16, device=place) for count in (m * k, 2 * n * k))
        for _ in range(repeats):
            i, j = (8 * chance.randrange(128) for _ in range(2))
            operation(x.as_strided((m, k), (k, 1), i), w.as_strided((2, n, k), (n * k, k, 1), j))
        yield weakref.ref(x.untyped_storage()), weakref.ref(w.untyped_storage())


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def bytes_on_the_card():
    """This process's, unless a container hides its id. Then the whole card's, if no other worker is on it."""
    if program := shutil.which("nvidia-smi"):
        query = [program, "--query-compute-apps=pid,used_memory", "--format=csv,noheader,nounits"]
        for line in subprocess.run(query, capture_output=True, text=True, timeout=30).stdout.splitlines():
            pid, _, used = line.partition(", ")
            if pid == str(os.getpid()) and used.isdigit():
                return {"held by the driver for this process": int(used) * MIB}
    free, total = torch.cuda.mem_get_info()
    return {} if "PYTEST_XDIST_WORKER" in os.environ else {"in use on the card": total - free}


def use_after(steps, count):
    """Plans are dropped all at once when there are too many, so the host's figure is the most that it has been."""
    resident = max(resident_bytes() for _ in itertools.islice(steps, count))
    torch.cuda.synchronize()
    by_torch = {"allocated by torch": torch.cuda.memory_allocated(), "reserved by torch": torch.cuda.memory_reserved()}
    return {"resident on the host": resident, **by_torch, **bytes_on_the_card()}


@pytest.mark.gpu
@pytest.mark.slow
@pytest.mark.timeout(240, method="thread")
def test_memory_is_flat_over_100_000_calls(record_property):
    shapes, repeats = 10_000, 10
    warm_up = warm._MAX_CALLS + 500
    assert shapes - warm_up > warm._MAX_CALLS
    steps = calls("cuda", OPERATIONS, repeats)
    before, after = use_after(steps, warm_up), use_after(steps, shapes - warm_up)
    record_property("calls in the soak", shapes * repeats)
    for name in before:
        record_property(f"KiB {name} after the warm-up", before[name] // 1024)
        record_property(f"KiB {name} at the end", after[name] // 1024)
    # The heap settles by a few MiB, where plans that were kept would take 60.
    for name in before:
        assert after[name] - before[name] <= (12 if "host" in name else 2) * MIB, name


@pytest.mark.slow
def test_nothing_is_kept_for_every_size(monkeypatch):
    """Nothing is launched. The limits on plans are lowered, so that they are reached at once."""
    monkeypatch.setattr(Simulator, "prepare", lambda *_: lambda stream, values: None)
    for module, limit in ((warm, "_MAX_CALLS"), (builtin_operator, "_MAX_PLANS"), (runner, "_MAX_CALLS")):
        monkeypatch.setattr(module, limit, 1)
    x = torch.ones(256, 256, dtype=torch.bfloat16)
    operator, fp8_runner = ws.get_operators(ws.GemmArguments(x, x.T, x.clone(), "f32"))[0], ws.GemmRunner("e4m3", "f32")

    def by_operator(x, w):
        operator.run(ws.GemmArguments(x, w[0].T, x.new_empty(len(x), w.shape[1]), "f32"))

    def by_runner(x, w):
        (m, k), n = x.shape, w.shape[1]
        a, b = (one.to(torch.float8_e4m3fn).view(torch.uint8) for one in (x, w[0]))
        fp8_runner.run(m, n, k, a=a, a_scale=None, b=b, b_scale=None, c=torch.empty(m, n), c_scale=None)

    def layer(x, w):
        return ws.moe(x, torch.zeros(len(x), 1, dtype=torch.int32), torch.ones(len(x), 1), w.mT, w.mT, w)

    def listed(x, w):
        return ws.grouped_matmul([x, x[1:]], list(w.mT))

    operations = [*OPERATIONS, by_operator, by_runner, layer, listed]
    steps = calls("cpu", operations, 1)

    def blocks_after(sizes):
        storages = [x for step in itertools.islice(steps, sizes * len(operations)) for x in step]
        assert not any(storage() for storage in storages[:-2]), "a plan keeps an argument alive"
        del storages
        gc.collect()
        sys._clear_type_cache()
        return sys.getallocatedblocks()

    # A size may call for a new kernel, so some rounds grow. What was kept for every size would make them all.
    blocks = [blocks_after(sizes := 12) for _ in range(5)]
    assert min(after - before for before, after in itertools.pairwise(blocks)) < sizes
