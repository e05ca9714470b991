"""What the tests of sm_120's block-scaled kernels share."""

import shutil
import subprocess
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest

import warpsmith as ws
from tests.exact_operands import MORE_FORMATS
from tests.forcing import forced
from warpsmith.formats import FORMATS
from warpsmith.operators import selection
from warpsmith.operators.geforce import GeforceGemm

LARGE, MEDIUM, SMALL, SPLIT = range(4)
"""Positions on the menu."""


def kind(name):
    """A format by its name, which ends in "+" if its scales are swizzled."""
    return replace((FORMATS | MORE_FORMATS)[name.rstrip("+")], swizzled=name.endswith("+"))


@contextmanager
def native(position):
    """Calls run that one of the operators that an sm_120 has for them, and it must be the card's own."""

    def choose(problem, device):
        operator = selection.able(problem, device, False)[position]
        assert isinstance(operator, GeforceGemm)
        return operator

    with ws.simulator(cc=120), forced(choose):
        yield


def sass(program, folder):
    import nvidia

    installed = (str(path) for root in nvidia.__path__ for path in Path(root).glob("*/bin/nvdisasm"))
    nvdisasm = next(installed, None) or shutil.which("nvdisasm") or pytest.skip("needs nvdisasm")
    (cubin := folder / "kernel.cubin").write_bytes(program.binary.cubin)
    return subprocess.run([nvdisasm, "-c", cubin], capture_output=True, text=True, check=True).stdout


def instruction(form):
    """As SASS has it."""
    types = f"{form.a.name}.{form.b.name}".upper()
    if form.k == 32:
        return f"QMMA.SF.16832.F32.{types}.E8"
    return f"OMMA.SF.16864.F32.{types}.{'UE4M3.4X' if form.block == 16 else 'E8'}"
