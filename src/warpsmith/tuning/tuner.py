"""Finding the fastest operator for a call, and saving it for later ones."""

import warnings
from collections.abc import Callable
from typing import Any

from ..functions import warm
from ..functions.placeholders import arrays_in
from ..operators import tuned
from ..runtime.cuda import CudaDevice
from ..runtime.frameworks import BY_TYPE
from ..runtime.timing import is_capturing
from . import requests, store
from .compiling import compile_all
from .measuring import Measurement, measure, programs
from .workload import Workload

_CUTOFF = 1.25
"""An operator this far behind after a few rounds will not win, and noise is 3%."""


def tune(function: Callable[..., Any], /, *arguments: Any, **options: Any) -> list[Measurement]:
    """Find the fastest operator for `function(*arguments, **options)`, and have later calls like it use that.

        ws.tune(ws.matmul, x, weight.T, bias=bias, activation="gelu")

    `function` is `matmul`, `gated_matmul`, `grouped_matmul`, a convolution, `attention` or a fusion, and the arrays are
    on a GPU. They give only their types and layouts: the operators run on random data, in random groups or on full
    caches, and nothing of the caller's is read or written. One that is wrong there cannot win.
    The winner is saved for this kind of card, in the file that WARPSMITH_TUNING_FILE names or else in the cache.

    The result has each operator's `operator` (its name), `status`, `microseconds`, `error` and `note`, winner first.
    """
    workload = requests.workload(function, *arguments, **options)
    if workload.problem.controls.batch_invariant:
        raise ValueError("a `batch_invariant` call ignores tuning, as winners differ between sizes; leave it out")
    if not workload.flops:
        raise ValueError("the product is empty, so there is nothing to time; tune the sizes that you will run")
    if not isinstance(device := workload.device, CudaDevice):
        raise ValueError(
            "tuning needs a GPU, and these arrays are not on one; the simulator's speed says nothing of a card's. "
            "Move them to the GPU, or use `ws.warm_up`, which only compiles"
        )
    for x in (x for given in (*arguments, *options.values()) for x in arrays_in("", given).values()):
        if (framework := BY_TYPE[type(x)]) and is_capturing(device, framework.stream_getter(x)()):
            raise RuntimeError("tuning waits for the GPU, which a CUDA graph's capture forbids; tune before capturing")
    store.check()
    compile_all(programs(workload, workload.operators(every=True)))
    measurements = tune_workload(workload)
    if wrong := [each.operator for each in measurements if each.status == "wrong"]:
        warnings.warn(f"left out for a wrong result, which is a bug: {', '.join(wrong)}", RuntimeWarning, stacklevel=2)
    if measurements[0].status != "ok":
        first = measurements[0]
        raise RuntimeError(
            f"no operator gave the right result, so none is saved; {first.operator}: {first.note or 'wrong'}"
        )
    return measurements


def tune_workload(workload: Workload) -> list[Measurement]:
    """The first is saved, if it is right."""
    assert isinstance(workload.device, CudaDevice)
    measurements = measure(workload, workload.operators(every=True), cutoff=_CUTOFF)
    if (time := measurements[0].microseconds) is not None:
        record = {"operator": measurements[0].operator, "microseconds": round(time, 3)}
        store.save(tuned.card(workload.device), tuned.key(workload.problem), record)
        warm.forget()
    return measurements
