"""Products with a triangle, against the full `torch.mm` on matrices that were completed beforehand.

syrk, syr2k and trmm do half of the peer's flops, which are the ones counted. The peer of 3xTF32 is exact f32.
"""

from functools import partial

import torch

import warpsmith as ws

from .case import Case, normal

bf16, f32, f64 = torch.bfloat16, torch.float32, torch.float64
TOLERANCES = {bf16: 4e-3, f32: 2e-6, f64: 1e-13}


def label(*shape, dtype, note=""):
    return " x ".join(map(str, shape)) + f", {str(dtype).removeprefix('torch.')}" + f", {note}" * bool(note)


def rank_update(a, b=None):
    return a @ a.mT if b is None else torch.addmm(a @ b.mT, b, a.mT)


def update(n, k, dtype=bf16, operands=1, is_new=False):
    """A new result costs the zeros in its other triangle too."""
    function = ws.syrk if operands == 1 else ws.syr2k

    def peer(a, *others):
        if operands == 1:
            return torch.mm(a, a.mT, out=others[-1])
        return torch.mm(a, others[0].mT, out=others[-1]).addmm_(others[0], a.mT)

    return Case(
        label(n, k, dtype=dtype, note="a new result" * is_new),
        2 * operands * n * n * k,
        lambda: (*(normal(n, k, dtype=dtype) for _ in range(operands)), torch.zeros(n, n, dtype=dtype, device="cuda")),
        ours=lambda *arrays: function(*arrays[:-1], out=None if is_new else arrays[-1]),
        peer=peer,
        tolerance=TOLERANCES[dtype],
        exact=lambda *arrays: rank_update(*arrays[:-1]).tril(),
    )


def square(routine, n, columns, dtype=bf16, **options):
    """Ours is given the whole matrix, of which it reads a triangle."""
    is_left = options.get("side", "left") == "left"

    def inputs():
        a, shape = normal(n, n, dtype=dtype), (n, columns) if is_left else (columns, n)
        whole = a.tril() if options.get("lower", True) else a.triu()
        whole = whole + whole.tril(-1).mT if routine is ws.symm else whole
        return a, whole, normal(*shape, dtype=dtype), normal(*shape, dtype=dtype)

    return Case(
        label(n, columns, dtype=dtype, note=", ".join(f"{name}={x}" for name, x in options.items())),
        2 * n * n * columns,
        inputs,
        ours=lambda a, whole, b, out: routine(a, b, out=out, **options),
        peer=lambda a, whole, b, out: torch.mm(whole, b, out=out) if is_left else torch.mm(b, whole, out=out),
        tolerance=TOLERANCES[dtype],
    )


def grouped(count, least, most, dtype):
    """Of syr2k, with N and K drawn from that range, in multiples of 8. The peer is a loop."""
    sizes = (torch.randint(least // 8, most // 8, (count, 2), generator=torch.Generator().manual_seed(0)) * 8).tolist()

    def peer(*arrays):
        return tuple(map(rank_update, arrays[:count], arrays[count:]))

    return Case(
        f"{count} problems of {least} to {most}, {str(dtype).removeprefix('torch.')}",
        sum(4 * n * n * k for n, k in sizes),
        lambda: tuple(normal(n, k, dtype=dtype) for n, k in sizes * 2),
        ours=lambda *arrays: tuple(ws.syr2k(list(arrays[:count]), list(arrays[count:]))),
        peer=peer,
        tolerance=TOLERANCES[dtype],
        exact=lambda *arrays: tuple(x.tril() for x in peer(*arrays)),
    )


trmm, symm = partial(square, ws.trmm), partial(square, ws.symm)

SUITES = {
    "syrk": [
        update(8192, 8192),
        update(8192, 8192, f64),
        update(8192, 8192, is_new=True),
        update(5000, 5000),
        update(2048, 2048),
        update(8192, 512),
        update(512, 65536),
        update(4096, 256, f64),
    ],
    "syr2k": [
        update(4096, 4096, operands=2),
        update(4096, 4096, f64, operands=2),
        grouped(32, 128, 1024, f64),
        grouped(32, 256, 2048, bf16),
    ],
    "trmm": [
        trmm(8192, 8192),
        trmm(8192, 8192, f64),
        trmm(8192, 8192, lower=False),
        trmm(8192, 8192, side="right"),
        trmm(5000, 5000),
        trmm(2048, 2048),
        trmm(8192, 128),
    ],
    "symm": [symm(8192, 8192), symm(4096, 4096, f64), symm(4096, 4096, f32, precision="3xtf32"), symm(8192, 128)],
}
