"""Each atom's meaning gives the bits that a Hopper GPU gave."""

import importlib
import inspect
import pkgutil
from pathlib import Path

import numpy as np
import pytest

from tests.atoms.record import PROBES, output
from warpsmith import atoms, ir

RECORDINGS = Path(__file__).with_name("recordings.npz")


@pytest.mark.parametrize("name", PROBES)
def test_matches_the_recording(device, name):
    with np.load(RECORDINGS) as recordings:
        assert "H100" in str(recordings["card"]) or "H200" in str(recordings["card"])
        actual, recorded = output(device, name), recordings[name]
    if name == "special_functions" and not device.is_gpu:
        # The simulator rounds these correctly. The device is within a few ulp, but for the last: tanh.approx.
        np.testing.assert_allclose(actual.view(np.float32)[:-1], recorded.view(np.float32)[:-1], rtol=2**-21)
        np.testing.assert_allclose(actual.view(np.float32)[-1], recorded.view(np.float32)[-1], rtol=2**-11)
    else:
        np.testing.assert_array_equal(actual, recorded)


def test_every_atom_is_in_a_probe():
    """But for those that only Blackwell's kernels use, which no card has recorded."""
    probed = {
        statement.atom.meaning.__code__
        for kernel, arguments, constants in PROBES.values()
        for statement in ir.walk(kernel.program(*arguments(), **constants).kernel.body)
        if isinstance(statement, ir.Call)
    }
    missing = []
    # The log's atoms give addresses and times, which no recording could hold. The tests of printing run them.
    exempt = "log", "watchdog", "tcgen05", "tensor_memory", "launch_control"
    for unit in (unit for unit in pkgutil.iter_modules(atoms.__path__) if unit.name not in exempt):
        for name, member in vars(importlib.import_module(f"warpsmith.atoms.{unit.name}")).items():
            if isinstance(member, ir.Atom) and member.meaning.__code__ not in probed:
                missing.append(name)
            elif inspect.isfunction(maker := inspect.unwrap(member)) and maker.__annotations__.get("return") is ir.Atom:
                missing += [name] * probed.isdisjoint(maker.__code__.co_consts)
    assert missing == ["mbarrier_arrive_expect_tx_remote", "mma_block_scale", "cluster_size"]
