"""Attention's backward pass with a bias that learns, and by mma.sync. Each peer is torch's kernel of that kind."""

from dataclasses import dataclass, replace
from functools import partial
from unittest.mock import patch

from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

import warpsmith as ws
from warpsmith.arch import Arch
from warpsmith.functions import warm
from warpsmith.operators import attention_gradient_menu

from .attention import FORWARD, Backward, forward
from .case import normal


def torchs(backend, q, k, v, bias=None, causal=False):
    with sdpa_kernel(backend):
        return scaled_dot_product_attention(q, k, v, bias, is_causal=causal)


def with_bias(batch, heads, length, size, bias_batch=1):
    case = forward(batch, heads, length, size)
    return replace(
        case,
        label=f"{case.label}, a bias of {bias_batch} x {heads} x {length} x {length}",
        inputs=lambda: (*case.inputs(), normal(bias_batch, heads, length, length)),
        ours=lambda q, k, v, bias: ws.attention(q, k, v, bias=bias),
        peer=partial(torchs, SDPBackend.EFFICIENT_ATTENTION),
    )


@dataclass(frozen=True)
class AsOnAmpere(Backward):
    """An A100's kernels, on whichever card has room for them, against FlashAttention-2."""

    def measure(self):
        usual, peer = attention_gradient_menu.configs, partial(torchs, SDPBackend.FLASH_ATTENTION)
        with (
            patch.dict(warm.CALLS, clear=True),
            patch.object(attention_gradient_menu, "configs", lambda problem, _: usual(problem, Arch(80))),
        ):
            return Backward(replace(self.case, peer=partial(peer, **self.case.peer.keywords))).measure()


SUITES = {
    "attention-backward-bias": [
        Backward(with_bias(16, 12, 512, 64)),
        Backward(with_bias(256, 8, 256, 32)),
        Backward(with_bias(4, 16, 2048, 128, bias_batch=4)),
    ],
    "attention-backward-mma": [*map(AsOnAmpere, FORWARD)],
}
