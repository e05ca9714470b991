"""Complex and quaternion products. A complex product counts as 8 flops, and one of quaternions as 32."""

from functools import partial

import torch
from torch.nn import functional

import warpsmith as ws

from .case import Case

random = partial(torch.randn, device="cuda")


class Complex(Case):
    def error(self, inputs):
        expected = self.peer(*(x.cdouble() for x in inputs))
        return ((self.ours(*inputs) - expected).norm() / expected.norm()).item()


def interleaved(m, n, k, dtype, precision=None, batch=(), is_adjoint=False):
    """The peer multiplies exactly, whatever our precision."""
    sizes = " x ".join(map(str, (*batch, m, n, k)))
    words = [sizes, str(dtype).removeprefix("torch."), *[precision] * bool(precision), *["A adjoint"] * is_adjoint]
    return Complex(
        ", ".join(words),
        8 * m * n * k * (batch or (1,))[0],
        lambda: (
            random(*batch, k, m, dtype=dtype).mH if is_adjoint else random(*batch, m, k, dtype=dtype),
            random(*batch, k, n, dtype=dtype),
        ),
        ours=partial(ws.matmul, precision=precision),
        peer=torch.matmul,
        tolerance=1e-14 if dtype is torch.complex128 else {None: 3e-6, "3xtf32": 1e-6, "tf32": 4e-4}[precision],
    )


def _four_products(ar, ai, br, bi):
    return torch.bmm(ar, br).baddbmm_(ai, bi, alpha=-1), torch.bmm(ar, bi).baddbmm_(ai, br)


def planar(batch, side, dtype=torch.float16):
    return Case(
        f"{batch} x {side} x {side} x {side}, {str(dtype).removeprefix('torch.')}",
        8 * batch * side**3,
        lambda: tuple(random(4, batch, side, side, dtype=dtype)),
        ours=lambda ar, ai, br, bi: ws.complex_matmul((ar, ai), (br, bi)),
        peer=_four_products,
    )


def planar_array(count, most):
    sizes = (8 * torch.randint(8, most // 8, (count, 3), generator=torch.Generator().manual_seed(0))).tolist()

    def ours(*planes):
        pairs = list(zip(planes[::2], planes[1::2], strict=True))
        return sum(ws.complex_matmul(pairs[::2], pairs[1::2]), ())

    return Case(
        f"{count} problems of sides up to {most}, float16",
        sum(8 * m * n * k for m, n, k in sizes),
        lambda: tuple(random(1, *x, dtype=torch.float16) for m, n, k in sizes for x in [(m, k)] * 2 + [(k, n)] * 2),
        ours,
        peer=lambda *planes: sum((_four_products(*planes[i : i + 4]) for i in range(0, len(planes), 4)), ()),
    )


def _expanded(weight):
    """From (K, C, ..., 4) to the real (4 K, 4 C, ...) that multiplies by it on the right."""
    w, x, y, z = weight.unbind(-1)
    rows = (w, -x, -y, -z), (x, w, z, -y), (y, -z, w, x), (z, y, -x, w)
    return torch.stack([torch.stack(row, 2).flatten(1, 2) for row in rows], 1).flatten(0, 1)


def quaternion_gemm(side):
    """The peer's expansion is made beforehand, and is not timed."""
    return Case(
        f"{side} x {side} x {side}",
        32 * side**3,
        lambda: (random(side, side, 4), weight := random(side, side, 4), _expanded(weight)),
        ours=lambda a, weight, _: ws.quaternion_matmul(a, weight.transpose(0, 1)).flatten(1),
        peer=lambda a, _, expanded: torch.mm(a.flatten(1), expanded.T),
        tolerance=3e-6,
    )


def quaternion_conv(n, side, channels):
    """Likewise. Both sides are channels-last and exact."""

    def inputs():
        weight = random(channels, 3, 3, channels, 4).movedim(3, 1)
        return random(n, side, side, channels, 4), weight, _expanded(weight).to(memory_format=torch.channels_last)

    def peer(image, _, expanded):
        with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False):
            return functional.conv2d(image.flatten(3).movedim(3, 1), expanded, padding=1).movedim(1, 3)

    def ours(image, weight, _):
        return ws.quaternion_conv2d(image.movedim(3, 1), weight, padding=1).movedim(1, 3).flatten(3)

    flops = 32 * n * side**2 * 9 * channels**2
    return Case(f"3 x 3 convolution of {n} x {side} x {side} x {channels}", flops, inputs, ours, peer, 3e-6)


CUBE, c64, c128 = (4096, 4096, 4096), torch.complex64, torch.complex128
SUITES = {
    "complex": [
        interleaved(*CUBE, c64, "3xtf32"),
        interleaved(*CUBE, c128),
        interleaved(*CUBE, c64),
        interleaved(*CUBE, c64, "tf32"),
        interleaved(*CUBE, c64, "3xtf32", is_adjoint=True),
        interleaved(*CUBE, c128, is_adjoint=True),
        interleaved(1023, 1023, 1023, c64, "3xtf32"),
        interleaved(1023, 1023, 1023, c128),
        interleaved(4096, 4096, 64, c64, "3xtf32"),
        interleaved(128, 128, 128, c64, batch=(256,)),
    ],
    "complex-planar": [planar(1, 4096), planar(1, 4096, torch.bfloat16), planar(64, 512), planar_array(16, 2048)],
    "quaternions": [
        quaternion_gemm(2048),
        quaternion_gemm(512),
        quaternion_conv(16, 56, 32),
        quaternion_conv(16, 28, 64),
    ],
}
