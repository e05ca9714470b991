"""Seeded problems over every operation, type and layout: a few in the simulator, and 3,450 on a GPU."""

import os
import traceback

import pytest
import torch

from tests.random_problems.running import FIRST_CONVOLUTION, check, operation_of
from tests.support import Gpu, Host

slow, gpu = pytest.mark.slow, pytest.mark.gpu


def cases(device, forms, problems, *marks):
    place = "gpu" if device.is_gpu else "simulator"
    for form in forms:
        yield pytest.param(device, form, problems, marks=marks, id=f"{place}-{form}-{operation_of(form).__name__}")


def convolutions(*limits):
    return [FIRST_CONVOLUTION + i for i in range(*limits)]


def exit_after_a_fault(capfd):
    """Every later problem of this process would fail too. xdist reports the test, and starts another worker."""
    try:
        torch.cuda.synchronize()
    except RuntimeError:
        with capfd.disabled():
            traceback.print_exc()
        os._exit(1)


# A signal cannot end a wait for the GPU, so the limit ends the process.
@pytest.mark.timeout(90, method="thread")
@pytest.mark.parametrize(
    ("device", "form", "problems"),
    [
        *cases(Host(), range(7), 1),
        *cases(Host(), range(7, 100), 1, slow),
        *cases(Gpu(), range(500), 6, gpu, slow),
        *cases(Host(), convolutions(4), 1),
        *cases(Host(), convolutions(4, 20), 1, slow),
        *cases(Gpu(), convolutions(150), 3, gpu, slow),
    ],
)
def test_the_problems_of_a_form(device, form, problems, record_property, capfd):
    for problem in range(problems):
        try:
            check(device, form, problem, is_large=device.is_gpu)
        except Exception:
            if device.is_gpu:
                exit_after_a_fault(capfd)
            raise
        record_property("random problems found right", 1)


@slow
@pytest.mark.parametrize("form", [x for x in range(210, 240) if "matmul" in operation_of(x).__name__])
def test_a_problem_on_an_sm_100(form):
    check(Host(), form, 0, is_large=False, cc=100)
