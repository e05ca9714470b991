"""Generated libraries hold Blackwell's own kernels beside the portable ones, and run them only where they may."""

import json

import numpy as np
import pytest

from benchmarks.generated import cmake
from tests.exact_operands import operand, values
from tests.export.rigs import Arena, SimulatedRig, generate, needs_nvcc, run
from tests.runner_operands import runner_operands
from tests.support import assert_exact, bf16, f32, integers, product
from warpsmith.export.switch import VARIABLE, entry

ARCHITECTURES = "-a", "100f-real;103-real;120-real"
B200, OTHER_B200, B300, GEFORCE, OTHER_GEFORCE = range(4, 9)
"""See `CARDS` in fake_cuda.cpp. A library reads the switch once for each."""


def manifest(folder):
    return json.loads((folder / "warpsmith.json").read_text())


def targets(folder, word):
    return {x for kernel in manifest(folder)["kernels"] if word in kernel["symbol"] for x in kernel["architectures"]}


def test_both_kinds_are_written_and_the_listings_tell_them_apart(tmp_path):
    printed = generate(tmp_path, "-a", "100f;103;110", "--dtype", "i8", "--shapes", "16x64x64").stdout
    (function,) = manifest(tmp_path)["functions"]
    assert function["not_run_on_hardware"] == [x for x in function["operators"] if "tcgen05" in x]
    assert "1 of them not run on hardware" in printed and VARIABLE in printed
    assert "1 of its operators have not run on hardware" in (tmp_path / "include" / "ws_kernels.h").read_text()
    assert targets(tmp_path, "sm80") == {"100f", "103", "110"} == targets(tmp_path, "tile") ^ {"110a"}


@needs_nvcc
@pytest.mark.slow
def test_only_a_card_that_is_named_runs_its_own(tmp_path, monkeypatch):
    options = "--operation", "runner", "--dtype", "e2m1", "--out-dtype", "f32", "--shapes", "16x256x640"
    rig = SimulatedRig(tmp_path / "made", [*ARCHITECTURES, *options])
    (given, expected), arena = runner_operands("e2m1", 9, 24, 256), Arena()
    arrays = {name: arena.place(x) for name, x in (given | {"alpha": np.ones((), f32)}).items()}
    arrays["b"] = arrays["b"].T

    def kernel(device, listed):
        monkeypatch.setenv(VARIABLE, listed)
        out = arena.place(np.full((9, 24), 77, f32))
        with rig.on_device(device):
            status, operator = run(rig, "runner_e2m1_to_f32", arena, arrays | {"out": out}, m=9, n=24, k=256)
        assert status == 0
        assert_exact(out, expected)
        return operator.split(".")[1]

    named = entry(rig.card())
    assert kernel(B200, "") == "mma_gemm"
    assert kernel(GEFORCE, f"1;{rig.card()};{named}0;Other {named};{named[:-1]}") == "mma_gemm"
    assert kernel(OTHER_B200, named) == kernel(B300, f"{named};Other") == "tcgen05_gemm"
    assert kernel(OTHER_GEFORCE, f"Other;{named}") == "mma_scaled_gemm"


@needs_nvcc
@pytest.mark.slow
def test_nvcc_builds_them_for_their_own_targets(tmp_path):
    generate(tmp_path, *ARCHITECTURES, "--dtype", "mxfp8_swizzled", "--shapes", "512x512x512", "--match", "[5d]_gemm")
    assert targets(tmp_path, "tile") == {"100f-real", "103a-real", "120a-real"}
    assert "warning" not in cmake(tmp_path, tmp_path / "build").lower()


@needs_nvcc
@pytest.mark.slow
def test_a_launch_names_both_cluster_shapes(tmp_path, monkeypatch):
    rig = SimulatedRig(
        folder := tmp_path / "made", ["-a", "100", "--operation", "gemm", "--dtype", "bf16", "--match", "fallback"]
    )
    assert [(x["cluster"], x["fallback_cluster"]) for x in manifest(folder)["kernels"]] == [(4, 2)]
    a, b, arena = integers(264, 64), integers(520, 64).T, Arena()
    arrays = {"a": arena.place(a), "b": arena.place(b), "out": arena.place(np.full((264, 520), 77, bf16))}
    with rig.on_device(B200):
        assert run(rig, "gemm_bf16", arena, arrays, m=264, n=520, k=64, batch=1)[0] == 3
    assert "not run on hardware" in rig.library.last_error() and not rig.launched

    monkeypatch.setenv(VARIABLE, entry(rig.card()))
    with rig.on_device(OTHER_B200):
        assert run(rig, "gemm_bf16", arena, arrays, m=264, n=520, k=64, batch=1)[0] == 0
    assert_exact(arrays["out"], product(a, b))


@needs_nvcc
@pytest.mark.slow
def test_fp4_is_padded_where_it_can_be(tmp_path, monkeypatch):
    types = "--dtype", "mxfp8", "--b-dtype", "mxfp4", "--out-dtype", "f32"
    rig = SimulatedRig(folder := tmp_path / "made", ["-a", "100", *types, "--shapes", "16x128x256"])
    monkeypatch.setenv(VARIABLE, entry(rig.card()))
    name = manifest(folder)["functions"][0]["name"].removeprefix("ws_")
    for k, kernel in ((128, "tcgen05_gemm"), (192, "mma_gemm")):
        a, w, arena = operand("mxfp8", 9, k), operand("mxfp4", 24, k, seed=1), Arena()
        given = {"a": a.arrays()["quantized"], "a_scale": a.arrays()["scale"], "out": np.full((9, 24), 77, f32)}
        given |= {"b": w.arrays()["quantized"], "b_scale": w.arrays()["scale"]}
        arrays = {label: arena.place(x) for label, x in given.items()}
        with rig.on_device(B200):
            status, operator = run(rig, name, arena, arrays | {"b": arrays["b"].T}, m=9, n=24, k=k, batch=1)
        assert (status, operator.split(".")[1]) == (0, kernel)
        assert_exact(arrays["out"], values(a) @ values(w).T)
