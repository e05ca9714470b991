"""Write `outside.json` again, from what CuTe DSL and Triton emit for sm_100a. It needs no GPU, and not warpsmith.

pip install nvidia-cutlass-dsl triton && python -m tests.blackwell.outside_record
"""

import json
import operator
import re
from importlib.metadata import version

from tests.blackwell import outside_cute, outside_triton
from tests.blackwell.outside import ADDRESS, AGREED, TILES, copy_form, summary

_SATURATES = 1 << 3
_ARITHMETIC = {
    "mov": lambda x: x,
    "cvt": lambda x: x,
    "shfl": lambda x, *_: x,
    "bfe": lambda x, first, count: x >> first & (1 << count) - 1,
    "add": operator.add,
    "and": operator.and_,
    "or": operator.or_,
    "shl": operator.lshift,
    "shr": operator.rshift,
}


def evaluated(ptx, name, thread=0):
    """The opcode and the integer operands of each such instruction, in code without loops."""
    known = {"global_smem": 1024, "%tid.x": thread}

    def value(text):
        text = text.strip("[] \t")
        if text.startswith("{"):
            low, high = map(value, text[1:-1].split(","))
            return low | high << 32
        if "+" in text:
            return sum(map(value, text.split("+")))
        return int(text, 0) if text[0] in "-0123456789" else known[text]

    for opcode, text in re.findall(r"^\s*(?:@!?%p\d+\s+)?([a-z][\w.:]+)\s+([^;\n]*);", ptx, re.MULTILINE):
        operands = [x.strip() for x in re.findall(r"\s*\{[^}]*\}|[^,]+", text)]
        if opcode.startswith(name):
            yield opcode, *(value(x) for x in operands if not x.startswith(("%p", "{")))
        elif opcode.startswith("ld.shared"):  # the address that tcgen05.alloc gave
            known[operands[0]] = 0
        elif operation := _ARITHMETIC.get(opcode.split(".")[0]):
            try:
                known[operands[0]] = operation(*map(value, operands[1:])) % (1 << (64 if "64" in opcode else 32))
            except KeyError:
                known.pop(operands[0], None)


def stage(tile, ptx):
    """A copy is listed as its column, and which 128 rows and which four blocks it brings."""
    # CuTe makes integer sums saturate. Triton's and ours wrap.
    mmas = [(x, a, b, bits & ~_SATURATES, *rest) for x, _, a, b, bits, *rest in evaluated(ptx, "tcgen05.mma")]
    found = summary(tile, mmas)
    if tile.scale:
        copies, along = list(evaluated(ptx, "tcgen05.cp")), tile.k // tile.block // 4
        (found["copy"],) = {copy_form(opcode, source) for opcode, _, source in copies}
        for side, own, first in ("a", copies[:along], mmas[0][4]), ("b", copies[along:], mmas[0][5]):
            places = ((column - first, (source - own[0][2] & ADDRESS) * 16 // 512) for _, column, source in own)
            found[f"{side}_copies"] = sorted([column, *divmod(number, along)] for column, number in places)
    return found


def agreed(tile):
    found = stage(tile, outside_cute.ptx(tile))
    if not outside_triton.takes(tile):
        return {"by": "cute", **found}
    if (other := stage(tile, outside_triton.ptx(tile))) != found:
        raise SystemExit(f"the compilers disagree on {tile}:\n{found}\n{other}")
    return {"by": "cute triton", **found}


def record():
    ptx, layout = outside_triton.load()
    loads = [next(evaluated(ptx, "tcgen05.ld", 32 * warp)) for warp in range(8)]
    return {
        "versions": {name: version(name) for name in ("nvidia-cutlass-dsl", "triton")},
        "load": {"by": "triton", "opcode": loads[0][0], "addresses": [x for _, x in loads], **layout},
        **{name: {"by": "cute", **found} for name, found in outside_cute.layouts().items()},
        **{str(tile): agreed(tile) for tile in TILES},
    }


if __name__ == "__main__":
    lines = [f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in record().items()]
    AGREED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
