"""What the chains' tests share: float64 references, which round the hidden values as the kernels must."""

import numpy as np
import torch

from tests.fusions import ACTIVATIONS, wide
from tests.random_problems.frames import stored


@np.errstate(invalid="ignore")
def reference(a, b0, b1, multiply=(np.matmul, np.matmul), activation0=None, activation1=None, c=0.0, **named):
    alpha0, alpha1, beta = (wide(named.pop(name, 1.0)) for name in ("alpha0", "alpha1", "beta"))
    bias0, bias1 = (wide(named.pop(name, 0.0)) for name in ("bias0", "bias1"))
    assert not named
    hidden = stored(ACTIVATIONS[activation0](alpha0 * multiply[0](wide(a), wide(b0)) + bias0), a.dtype)
    added = beta * np.where(beta != 0, wide(c), 0) + bias1
    return ACTIVATIONS[activation1](alpha1 * multiply[1](wide(hidden), wide(b1)) + added)


def grouped_reference(a, b0, b1, offsets, **named):
    """Rows after the last group are NaN."""
    out = np.full((len(a), b1.shape[-1]), np.nan)
    ends = np.maximum.accumulate(np.clip(offsets, 0, len(a)))
    for group, rows in enumerate(map(slice, [0, *ends], ends)):
        per_group = {name: x for name, x in named.items() if np.ndim(x) == (2 if "bias" in name else 1)}
        own = named | {name: x[group] for name, x in per_group.items()}
        out[rows] = reference(a[rows], b0[group], b1[group], **own | ({"c": own["c"][rows]} if "c" in own else {}))
    return out


def conv_reference(image, weight0, weight1, **named):
    geometry = {name: named.pop(name) for name in ("stride", "padding", "dilation", "groups") if name in named}
    biases = {name: x[:, None, None] for name, x in named.items() if "bias" in name}

    def convolution(**steps):
        return lambda x, w: torch.nn.functional.conv2d(torch.from_numpy(x), torch.from_numpy(w), **steps).numpy()

    return reference(image, weight0, weight1, (convolution(**geometry), convolution()), **named | biases)
