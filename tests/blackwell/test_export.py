"""Generated libraries hold Blackwell's own kernels beside the portable ones, and run them only where they are told to."""

import json
import re

import pytest

from benchmarks.generated import built
from tests.export.rigs import SimulatedRig, generate, needs_nvcc
from tests.export.test_quantized import run_class
from tests.support import f32
from warpsmith.export.switch import VARIABLE, entry

RUNNER = "--operation", "runner", "--dtype", "e2m1", "--out-dtype", "f32", "--shapes", "16x256x640"
GEFORCE = 4, 5, 6
"""See `CARDS` in fake_cuda.cpp. A library reads the switch once for each."""


def manifest(folder):
    return json.loads((folder / "warpsmith.json").read_text())


def test_both_kinds_are_written_and_the_listings_tell_them_apart(tmp_path):
    printed = generate(tmp_path, "-a", "120-real", *RUNNER).stdout
    (function,) = manifest(tmp_path)["functions"]
    assert set() < set(function["not_run_on_hardware"]) < set(function["operators"])
    assert "1 of them not run on hardware" in printed and VARIABLE in printed
    assert "1 of its operators have not run on hardware" in (tmp_path / "include" / "ws_kernels.h").read_text()
    targets = {
        "sm120" in x["symbol"]: x["architectures"] for x in manifest(tmp_path)["kernels"] if "tile" in x["symbol"]
    }
    assert targets == {True: ["120a-real"], False: ["120-real"]}


@needs_nvcc
@pytest.mark.slow
def test_only_a_card_that_is_named_runs_its_own(tmp_path, monkeypatch):
    rig = SimulatedRig(tmp_path / "made", ["-a", "120", *RUNNER])

    def is_native(device, listed):
        monkeypatch.setenv(VARIABLE, listed)
        rig.symbols.clear()
        with rig.on_device(device):
            assert run_class(rig, "e2m1", f32, (9, 24, 256)) is None
        return any("sm120" in symbol for symbol in rig.symbols)

    named = entry(rig.card())
    assert not is_native(GEFORCE[0], "")
    assert not is_native(GEFORCE[1], f"1;{rig.card()};{named}0;Other {named};{named[:-1]}")
    assert is_native(GEFORCE[2], f"Other;{named}")
