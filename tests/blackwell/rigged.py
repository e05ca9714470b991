"""Hopper's kernel, passed off as one that has not run on hardware, with a fault if a test wants one.

The checks run in a child process, so that is rigged too: `child` takes the place of its target.
"""

import os
import signal
import time
from dataclasses import replace
from functools import partial

from warpsmith import DriverError
from warpsmith.operators import selection
from warpsmith.operators.general import GeneralGemm
from warpsmith.operators.hopper import WgmmaGemm
from warpsmith.tuning.verifying import cases, supervising


class Unproved(WgmmaGemm):
    """One configuration, for bf16 by bf16 in the usual layout."""

    supported_args_type, designed_for_min_cc = WgmmaGemm.supported_args_type, 90
    HAS_RUN_ON_HARDWARE = False
    fault = None

    @classmethod
    def of_form(cls, form, epilogue, cc, every):
        usual = WgmmaGemm.of_form(form, epilogue, cc, False) if str(form) == "bf16_bf16.row_column_row" else []
        found = [x.metadata for x in usual if x.metadata.operator_name.endswith("tile64x96x64.cluster1x1")]
        return [
            cls(replace(x, operator_name=x.operator_name.replace("wgmma", "new"), operator_class=cls)) for x in found
        ]

    def _launches(self, problem, card, sms, earlier=None):
        if self.fault == "wrong":  # it leaves out the last eight columns of K
            a, b = (x._replace(array=_shortened(x.array)) for x in (problem.a, problem.b))
            problem = replace(problem, a=a, weights=dict.fromkeys(problem.weights, b))
        return super()._launches(problem, card, sms, earlier)

    def plan(self, problem, framework, device, fresh):
        plan = super().plan(problem, framework, device, fresh)
        instead = {
            "idle": lambda *_: None,
            "hangs": lambda *_: time.sleep(60),
            "crashes": lambda *_: os.kill(os.getpid(), signal.SIGKILL),
            "faults": _fault,
        }
        return instead.get(self.fault, plan)


def _fault(*_):
    raise DriverError("CUDA_ERROR_ILLEGAL_ADDRESS: an illegal memory access was encountered")


def _shortened(array):
    rows, k, *batch = array.shape
    return array._replace(shape=(rows, k - 8, *batch))


def offer(patch, fault=None):
    """To this process's calls, and to its `doctor --verify`. `patch` is pytest's."""
    patch.setattr(selection, "FAMILIES", (Unproved, *selection.FAMILIES))
    patch.setattr(supervising, "_child", partial(child, fault, supervising.gpu(0).name == "Fake"))


def shrink(patch, fault):
    """To the rigged family alone, and the usual call."""
    patch(Unproved, "fault", fault)
    patch(selection, "FAMILIES", (Unproved, GeneralGemm))
    patch(cases, "VARIANTS", cases.VARIANTS[:1])
    patch(cases, "operand_types", lambda: [{"dtype": "bf16"}])


def simulated(patch):
    """A card that is the simulator, with checks to its scale."""
    from tests.tuning.fakes import FakeGpu
    from warpsmith.tuning import compiling

    patch(cases, "sizes", lambda sms: [(24, 40, 72)])
    patch(compiling, "_compile", lambda program, source: None)
    return FakeGpu()


def child(fault, is_fake, *arguments):
    shrink(setattr, fault)
    if is_fake:
        supervising.gpu = lambda index: simulated(setattr)
    supervising._child(*arguments)
