"""`warpsmith doctor --verify`: what it covers, what it catches, and what it survives."""

import ctypes
import multiprocessing
import time

import pytest

import warpsmith as ws
from tests.blackwell import rigged
from tests.runtime.fake_driver import cu  # noqa: F401 (it is a fixture)
from tests.support import warpsmith
from warpsmith.arch import Arch
from warpsmith.functions import warm
from warpsmith.operators import subjects, verified
from warpsmith.runtime.cuda import gpu
from warpsmith.runtime.simulator import Simulator
from warpsmith.tuning.shapes import Matmul
from warpsmith.tuning.verifying import cases, checking, supervising
from warpsmith.tuning.workload import name_of

slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def records(tmp_path, monkeypatch):
    monkeypatch.setenv("WARPSMITH_VERIFIED_DIR", str(path := tmp_path / "records"))
    monkeypatch.setattr(verified, "ON_TRIAL", set())
    yield path
    warm.forget()


@pytest.fixture(params=[pytest.param("fake", marks=slow), pytest.param("gpu", marks=pytest.mark.gpu)])
def card(request, monkeypatch):
    if request.param == "fake":
        request.getfixturevalue("cu")
    monkeypatch.setattr("warpsmith.runtime.driver.count", lambda: 1)
    return gpu(0)


def chosen(card):
    return name_of(Matmul(m=256, n=256, k=256).workload(card).chosen()).split(".")[1]


def saved(card):
    return verified.read(card, *verified.compilers(card))


def faults(monkeypatch, fault=None, sabotage=None):
    """Of the checks, run in this process. `sabotage` gets the output's address after each of the new kernel's runs."""
    rigged.shrink(monkeypatch.setattr, fault)
    told, plan = [], rigged.Unproved.plan

    def sabotaged(self, problem, *others):
        run = plan(self, problem, *others)
        return lambda stream, values, like: (run(stream, values, like), sabotage(values[problem.stored.slot]))

    monkeypatch.setattr(rigged.Unproved, "plan", sabotaged if sabotage else plan)
    checking.check(rigged.simulated(monkeypatch.setattr), told.append)
    return [x.fault for x in told if isinstance(x, checking.Outcome)]


def test_a_right_kernel_passes_both_checks(monkeypatch):
    assert faults(monkeypatch) == [None, None]


@pytest.mark.parametrize("fault", ["wrong", "idle"])
def test_a_wrong_one_fails_both(monkeypatch, fault):
    exact, random = faults(monkeypatch, fault)
    assert "differ from the portable kernel's" in exact and "on random values" in random
    assert exact.startswith("warpsmith.new_gemm.bf16") and " on 24x40x72 bias: " in exact


@pytest.mark.parametrize("element", [5, 24 * 40 + 999], ids=["inside", "beyond"])
def test_one_wrong_bit_shows(monkeypatch, element):
    def flip(address):
        ctypes.c_uint16.from_address(address + 2 * element).value ^= 1

    assert ": 1 element(s) differ" in faults(monkeypatch, sabotage=flip)[0]


@pytest.mark.parametrize("sms", [20, 48, 132, 148, 188])
def test_blocks_get_several_tiles(sms):
    assert all(m * n > 2 * sms * 128 * 256 and m % 64 and n % 64 for m, n, _ in cases.sizes(sms)[1:])


@slow
@pytest.mark.parametrize("cc", [100, 120])
def test_every_listed_operator_is_covered(cc):
    trials = list(cases.trials(Simulator(148, arch=Arch(cc))))
    covered = {x for trial in trials for y in trial.operators for x in subjects.of(y, trial.workload.problem)}
    listed = list(filter(verified.is_unproved, ws.get_operators(target_sm=f"{cc}a")))
    assert listed and not {x for y in listed for x in subjects.of(y, trials[0].workload.problem)} - covered


def test_a_kernel_that_passes_becomes_the_default(card, monkeypatch):
    rigged.offer(monkeypatch)
    assert chosen(card) == "wgmma_gemm"
    assert "its own passed" in warpsmith("doctor", "--verify").stdout
    assert chosen(card) == "new_gemm"


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("wrong", "differ from the portable"),
        ("hangs", "did not finish in 3 s"),
        ("crashes", "the process died (Killed)"),
    ],
)
def test_one_that_fails_is_recorded_and_kept_from_calls(card, monkeypatch, records, fault, said):
    rigged.offer(monkeypatch, fault)
    records.mkdir()
    workload = Matmul(m=256, n=256, k=256).workload(Simulator())
    verified.save(card, verified.Record(1, [], subjects.of(workload.chosen(), workload.problem)))
    assert chosen(card) == "new_gemm"

    start = time.monotonic()
    printed = warpsmith("doctor", "--verify", *["--time-limit", "3"] * (fault == "hangs"), status=1).stdout
    print(printed)
    assert time.monotonic() - start < 50 and not multiprocessing.active_children()
    assert said in printed and said in (first := saved(card).failures[0]) and first.startswith("warpsmith.new_gemm.")
    assert chosen(card) == "wgmma_gemm" and said in warpsmith("doctor", status=1).stdout


@slow
def test_an_error_from_the_driver_is_a_failure(cu, monkeypatch):  # noqa: F811
    rigged.offer(monkeypatch, "faults")
    assert "CUDA_ERROR_ILLEGAL_ADDRESS" in warpsmith("doctor", "--verify", status=1).stdout
    assert saved(gpu(0)).failures and chosen(gpu(1)) == "wgmma_gemm"


def test_cards_of_a_kind_pass_only_together(cu, monkeypatch):  # noqa: F811
    monkeypatch.setattr("warpsmith.cli.verifying.verify", lambda i, *_: verified.Record(1, ["bad"] * (i == bad), ()))
    for bad, status in ((0, 1), (1, 1), (None, 0)):  # noqa: B007 (the lambda reads it)
        warpsmith("doctor", "--verify", status=status)
        assert bool(saved(gpu(0)).failures) == status and chosen(gpu(0)) == "wgmma_gemm"


def test_what_cannot_work_is_refused_before_any_check(cu, monkeypatch, records):  # noqa: F811
    monkeypatch.setattr(supervising, "multiprocessing", None)
    for options in (["--time-limit", "5"], *(["--verify", "--time-limit", x] for x in ("0", "nan", "inf"))):
        assert "--time-limit" in warpsmith("doctor", *options, status=2).stderr
    records.write_text("")
    assert "set WARPSMITH_VERIFIED_DIR" in warpsmith("doctor", "--verify", status=1).stdout
    gpu(0).cc = 80
    assert "nothing to verify" in warpsmith("doctor", "--verify").stdout


@pytest.mark.gpu
def test_hopper_passes():
    print(printed := warpsmith("doctor", "--verify").stdout)
    assert "its own passed" in printed and saved(gpu(0)).checks > 300
