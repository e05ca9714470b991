"""No card runs a kernel that has not run on hardware, until a record says that it may."""

import json
import threading

import numpy as np
import pytest

import warpsmith as ws
from tests.export.rigs import generate
from tests.runtime.fake_driver import cu  # noqa: F401 (it is a fixture)
from tests.support import warpsmith
from tests.tuning.fakes import tuning_file  # noqa: F401 (it is a fixture)
from warpsmith.arch import Arch
from warpsmith.dtypes import bf16, e4m3, e8m0
from warpsmith.operators import selection, subjects, tuned, verified
from warpsmith.runtime import bundles, nvrtc
from warpsmith.runtime.cuda import gpu
from warpsmith.runtime.device_array import DeviceArray
from warpsmith.runtime.simulator import Simulator
from warpsmith.tuning import store
from warpsmith.tuning.shapes import GroupedMatmul, Matmul, Runner
from warpsmith.tuning.workload import name_of

SHAPE = Matmul(m=256, n=256, k=256, dtype="mxfp8")
COMMAND = "warpsmith doctor --verify"


@pytest.fixture
def card(cu, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.setenv("WARPSMITH_VERIFIED_DIR", str(tmp_path))
    cu.cc = 120
    return gpu(0)


def own(shape):
    """Its workload on a simulated card, and the native operators."""
    workload = shape.workload(Simulator(132, arch=Arch(120)))
    return workload, workload.operators(every=True)


def record(card, shape=SHAPE, failures=()):
    workload, operators = own(shape)
    verified.save(card, verified.Record(1, failures, {x for y in operators for x in subjects.of(y, workload.problem)}))
    return verified.location(card, *verified.compilers(card))


def is_native(card, shape=SHAPE):
    workload = shape.workload(card)
    (answer,) = {verified.is_unproved(x) for x in (workload.chosen(), *workload.operators(every=True))}
    return answer


def arguments(make):
    plain = ws.ScaleSwizzleMode.SwizzleNone
    a, b = (ws.ScaledOperand(make((128, 128), e4m3), make((128, 4), e8m0), (1, 32), plain) for _ in "ab")
    return ws.GemmArguments(a, b, make((128, 128), bf16), "f32")


@pytest.mark.parametrize(
    "shape", [SHAPE, Runner(m=16, n=256, k=256), GroupedMatmul(m=64, n=64, k=256, groups=2, dtype="nvfp4")], ids=str
)
def test_only_a_record_that_passed_lets_a_card_have_them(card, shape):
    assert all(map(verified.is_unproved, own(shape)[1])) and not is_native(card, shape)
    record(card, shape)
    assert is_native(card, shape)
    record(card, shape, failures=["wrong"])
    assert not is_native(card, shape)


def test_what_the_checks_did_not_cover_stays_portable(card):
    grouped = GroupedMatmul(m=64, n=64, k=256, groups=2, dtype="mxfp8")
    record(card, grouped)
    assert not is_native(card) and not is_native(card, GroupedMatmul(**vars(grouped) | {"gather": True}))
    assert not is_native(card, GroupedMatmul(**vars(grouped) | {"dtype": "mxfp8_e5m2"}))


def test_a_record_is_for_one_kind_of_card_one_release_and_one_compiler(card, monkeypatch):
    path = record(card)
    assert is_native(gpu(1))
    for change in (
        (card, "name", "Other"),
        (card, "sms", 66),
        (verified, "release", lambda: "9"),
        (nvrtc, "version", lambda: (14, 0)),
    ):
        with monkeypatch.context() as patch:
            patch.setattr(*change)
            assert not is_native(card)
            verified.location(card, *verified.compilers(card)).write_bytes(path.read_bytes())
            assert not is_native(card)


def test_the_format_stays(card):
    document = json.loads((path := record(card)).read_text())
    assert list(document.items())[:4] == [
        ("format", "warpsmith verification"),
        ("version", 1),
        ("card", "Fake, 132 SMs"),
        ("architecture", "sm_120"),
    ]
    assert list(document)[4:] == ["warpsmith", "nvrtc", "date", "passed", "checks", "failures", "subjects"]
    path.write_text(json.dumps(document | {"unknown": 1}))
    assert is_native(card)


def test_a_damaged_record_is_no_record(card):
    whole = (path := record(card)).read_bytes()
    changes = {"version": 2}, {"passed": False}, {"passed": 1}, {"subjects": 3}, {"checks": 1e999}, {"format": "other"}
    edited = (json.dumps(json.loads(whole) | change).encode() for change in changes)
    for contents in (b"", whole[: len(whole) // 2], b"\xff" * 9, b"[]", b"[" * 10**5, *edited):
        path.unlink()
        path.write_bytes(contents)
        verified._parsed.cache_clear()
        assert not is_native(card)
    assert f"{path} is damaged" in warpsmith("doctor", status=1).stdout


def test_writers_that_race_leave_a_whole_record(card):
    path, seen = record(card), []

    def write(number):
        for _ in range(5):
            verified.save(card, verified.Record(number, [], {str(number) * 10**4}))
            seen.append(verified.read(card, *verified.compilers(card)))

    threads = [threading.Thread(target=write, args=(i,)) for i in range(4)]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
    assert [x.subjects for x in seen] == [{str(x.checks) * 10**4} for x in seen] and len(seen) == 20
    assert list(path.parent.iterdir()) == [path]


def test_a_winner_from_another_machine_waits_too(card):
    winner, workload = name_of(own(SHAPE)[1][-1]), SHAPE.workload(card)
    store.save(card.kind, tuned.key(workload.problem), {"operator": winner})
    assert not is_native(card)
    record(card)
    assert name_of(workload.chosen()) == winner


def test_discovery_and_an_explicit_run(card, cu, monkeypatch):  # noqa: F811
    on_card = arguments(lambda shape, element: DeviceArray(shape, element, card))
    on_host = arguments(lambda shape, element: np.zeros(shape, element.numpy))
    native, *_, last = ws.get_operators(on_host, target_sm="120a")
    assert repr(native).endswith(", not run on hardware>") and "not run" not in repr(last)
    assert not verified.is_unproved(ws.get_operators(on_host)[0])
    for target in (None, "120", "120a"):
        assert not any(map(verified.is_unproved, ws.get_operators(on_card, target_sm=target)))
    assert COMMAND in str(ws.explain(on_card)[type(native).__name__].error)
    with pytest.raises(ValueError, match=COMMAND):
        native.run(on_card, assume_supported_args=True)
    with pytest.raises(ValueError, match=COMMAND):
        native.plan(native._problem(on_card), None, card, set())
    assert not cu.launches

    verified.save(card, verified.Record(1, [], subjects.of(native, native._problem(on_card))))
    assert ws.get_operators(on_card)[0] == native
    native.run(on_card)
    monkeypatch.setattr(verified, "refusal", None)  # a warm call does not ask
    native.run(on_card)
    assert cu.launches


def test_a_card_that_cannot_run_them_may_still_ask_about_one_that_can(cu):  # noqa: F811
    on_hopper = arguments(lambda shape, element: DeviceArray(shape, element, gpu(0)))
    assert not any(map(verified.is_unproved, ws.get_operators(on_hopper)))
    assert verified.is_unproved(ws.get_operators(on_hopper, target_sm="120a")[0])


def test_the_doctor_says_where_a_card_stands(card, cu):  # noqa: F811
    assert "GPU 0, 1: its own have not run on hardware and are not verified" in warpsmith("doctor").stdout
    record(card)
    assert f"WARPSMITH_VERIFIED_CARDS='Fake, 132 SMs, warpsmith {ws.__version__}+" in warpsmith("doctor").stdout
    record(card, failures=["this was wrong"])
    assert "this was wrong" in warpsmith("doctor", status=1).stdout
    assert not cu.active


def test_listings_say_so():
    asked = "256x256x256", "--dtype", "mxfp8", "-a", "120"
    assert all(line.endswith("not run on hardware") for line in warpsmith("list", *asked).stdout.splitlines()[1:])
    assert "not run on hardware" in warpsmith("show", "source", *asked).stdout.splitlines()[0]
    assert "--architecture" in warpsmith("list", "-a", "101", status=2).stderr


@pytest.mark.slow
def test_a_bundle_has_both_and_its_compiler_needs_a_record(card, tmp_path, monkeypatch):
    generate(folder := tmp_path / "bundle", "-a", "120", "--shapes", "64x64x256", "--dtype", "mxfp8", "--emit", "cubin")
    monkeypatch.setattr(bundles, "_loaded", {})
    ws.load_bundle(folder)
    workload = Matmul(m=64, n=64, k=256, dtype="mxfp8").workload(card)
    with monkeypatch.context() as patch:
        patch.setattr(nvrtc, "is_installed", lambda: False)
        assert not verified.is_unproved(workload.chosen())
        record(card)
        assert verified.is_unproved(workload.chosen())
        bundles.loaded()[0].operators = {name_of(x) for x in selection.proved(workload.problem, card)}
        assert not verified.is_unproved(workload.chosen())
    bundles.loaded()[0].compiler = 12, 0
    assert not is_native(card)
