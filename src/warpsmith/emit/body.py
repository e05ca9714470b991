"""Statements and expressions."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from .. import ir
from ..atoms.convert import CUDA_TYPES
from .code import Code, Names, applied, combine, literal
from .inlining import inlined


class Body:
    """The lines of a kernel's body. `spelling` has the C++ for the values that come from outside it."""

    def __init__(self, kernel: ir.Kernel, names: Names, spelling: dict[ir.Value, str]) -> None:
        self.kernel = kernel
        self.names = names
        self.spelling = spelling
        self.inlined = inlined(kernel.body)
        self.accumulators = _accumulators(kernel)
        self.lines: list[str] = []
        self.depth = 1
        self.block(kernel.body)

    def block(self, block: ir.Block) -> None:
        for previous, statement, following in zip([None, *block], block, [*block[1:], None], strict=False):
            if isinstance(statement, ir.Declare) and _initialises(following, statement):
                continue
            if isinstance(previous, ir.Declare) and _initialises(statement, previous):
                variable, _, value = statement.operands
                initial = self.element(value, typed=False)
                self.line(f"{CUDA_TYPES[variable.dtype]} {self.claim(variable, 'state')} = {initial};")
            elif isinstance(statement, ir.Role):
                self.role(statement, chained=isinstance(previous, ir.Role))
            elif statement.result not in self.inlined:
                self.statement(statement)

    def statement(self, statement: ir.Statement) -> None:
        result = statement.result
        match statement:
            case ir.Assign():
                self.assign(statement)
            case ir.Branch():
                self.branch(statement)
            case ir.Loop():
                self.loop(statement)
            case ir.While():
                head = f"while ({self.element(statement.operands[0])})"
                self.nested(head, statement.blocks[0], comment=_place(statement))
            case ir.Call() if result is None:
                self.line(f"{self.call(statement)};")
            case _ if result is not None and result.length is not None:
                self.array(statement, result, result.length)
            case ir.Declare() if result is not None:
                self.line(f"{CUDA_TYPES[result.dtype]} {self.claim(result, 'state')};")
            case _ if result is not None:
                expression = self.expression(statement, 0)
                self.line(f"const {CUDA_TYPES[result.dtype]} {self.claim(result, 't')} = {expression};")

    def array(self, statement: ir.Statement, result: ir.Value, length: int) -> None:
        alignment = "alignas(4) " * (result.dtype.width < 32)
        name = self.claim(result, "fragment")
        declaration = f"{alignment}{CUDA_TYPES[result.dtype]} {name}[{length}]"
        if isinstance(statement, ir.Join):
            parts = (self.element(part, i) for part in statement.operands for i in range(part.length or 1))
            self.line(f"{declaration} = {{{', '.join(map(str, parts))}}};")
            return
        self.line(f"{declaration}{' UNSET' * (result in self.accumulators)};")
        if isinstance(statement, ir.Call):
            self.line(f"{self.call(statement, name)};")
        elif isinstance(statement, ir.Compute) and statement.operation.paired and length % 2 == 0:
            with self.each(length // 2) as (head, i):
                pair = (self.element(statement.operands[0], i * 2 + half) for half in (0, 1))
                self.line(f"{head}words({name})[{i}] = {statement.operation.paired.cuda.format(*pair)};")
        elif not isinstance(statement, ir.Declare):
            with self.each(length) as (head, i):
                self.line(f"{head}{name}[{i}] = {self.expression(statement, i)};")

    def assign(self, statement: ir.Assign) -> None:
        variable, offset, value = statement.operands
        with self.each(statement.count) as (head, i):
            target = self.element(variable, self.offset(offset, i))
            self.line(f"{head}{target} = {self.element(value, i, typed=False)};")

    def branch(self, statement: ir.Branch) -> None:
        self.nested(f"if ({self.element(statement.operands[0])})", statement.blocks[0])
        if statement.blocks[1]:
            self.nested("else", statement.blocks[1], continues=True)

    def loop(self, statement: ir.Loop) -> None:
        start, stop, step = (self.element(bound, typed=False) for bound in statement.operands)
        assert statement.result is not None
        with self.names.scope():
            index = self.claim(statement.result, "step")
            test = combine("{0} < {1}", 9, Code(index), stop)
            advance = f"++{index}" if str(step) == "1" else f"{index} += {step}"
            self.line("#pragma unroll" if statement.unroll else "#pragma unroll 1")
            head = f"for ({CUDA_TYPES[statement.result.dtype]} {index} = {start}; {test}; {advance})"
            self.nested(head, statement.blocks[0], comment=_place(statement))

    def role(self, role: ir.Role, chained: bool) -> None:
        """Neighbouring roles make one if/else chain, without which ptxas ignores setmaxnreg."""
        warp = self.element(role.operands[0])
        tests = [f"{warp} >= {role.warps.start}"] * (role.warps.start > 0 and not chained)
        tests += [f"{warp} < {role.warps.stop}"] * (32 * role.warps.stop < self.kernel.threads)
        head = " ".join(["else"] * chained + [f"if ({' && '.join(tests)})"] * bool(tests))
        self.nested(head, role.blocks[0], continues=chained, comment=f"{role.name}, {_place(role)}")

    def element(self, value: ir.Value, index: Code | int = 0, typed: bool = True) -> Code:
        """A scalar, or one element of an array."""
        if isinstance(value, ir.Constant):
            return literal(value, typed)
        if value in self.inlined and value.definition is not None:
            return self.expression(value.definition, index)
        return Code(self.spelling[value] + ("" if value.length is None else f"[{index}]"))

    def expression(self, statement: ir.Statement, index: Code | int) -> Code:
        if isinstance(statement, ir.Take):
            source, offset = statement.operands
            is_array = statement.result is not None and statement.result.length is not None
            return self.element(source, self.offset(offset, statement.layout(index) if is_array else 0))
        if isinstance(statement, ir.Compute):
            return applied(statement, partial(self.element, index=index))
        assert isinstance(statement, ir.Call)
        return self.call(statement)

    def offset(self, offset: ir.Value, index: Code | int) -> Code | int:
        return (offset.value if isinstance(offset, ir.Constant) else self.element(offset)) + index

    def call(self, call: ir.Call, *arguments: str) -> Code:
        immediates = []
        for kind, value, offset in call.arguments():
            if isinstance(kind, ir.Registers):
                arguments += (self.pointer(value, offset),)
            elif isinstance(kind, type):
                immediates.append(str(self.element(value)))
            else:
                arguments += (str(self.element(value, typed=bool(call.atom.cuda))),)
        if call.atom.cuda:
            return Code(call.atom.cuda.format(*arguments))
        template = f"<{', '.join(immediates)}>" if immediates else ""
        return Code(f"{call.atom.name}{template}({', '.join(arguments)})")

    def pointer(self, array: ir.Value, offset: ir.Value | None) -> str:
        if array in self.inlined and array.definition is not None:
            array, offset = array.definition.operands
        return str(Code(self.spelling[array]) + (0 if offset is None else self.offset(offset, 0)))

    def claim(self, value: ir.Value, fallback: str) -> str:
        self.spelling[value] = self.names.claim(value.name or fallback)
        return self.spelling[value]

    @contextmanager
    def each(self, count: int) -> Iterator[tuple[str, Code | int]]:
        """The head of a one-line loop over `count` registers, and its index."""
        with self.names.scope():
            i = self.names.claim("i")
            yield (f"FOR_EACH({i}, {count}) ", Code(i)) if count > 1 else ("", 0)

    def nested(self, head: str, block: ir.Block, continues: bool = False, comment: str = "") -> None:
        if continues:
            head = f"{self.lines.pop().strip()} {head}"
        # A comment holds the author's text, so it keeps only characters that cannot end or extend it.
        self.line(f"{head} {{".lstrip() + (f"  // {re.sub(r'[^A-Za-z0-9_.,: -]', '_', comment)}" if comment else ""))
        self.depth += 1
        with self.names.scope():
            self.block(block)
        self.depth -= 1
        self.line("}")

    def line(self, text: str) -> None:
        self.lines.append("  " * self.depth + text)


def _accumulators(kernel: ir.Kernel) -> set[ir.Value]:
    """Those of wgmma."""
    calls = (x for x in ir.walk(kernel.body) if isinstance(x, ir.Call) and x.atom.name.startswith("wgmma"))
    return {value for call in calls for kind, value, _ in call.arguments() if isinstance(kind, ir.InOut)}


def _initialises(statement: ir.Statement | None, declaration: ir.Declare) -> bool:
    is_scalar = declaration.result is not None and declaration.result.length is None
    return is_scalar and isinstance(statement, ir.Assign) and statement.operands[0] is declaration.result


def _place(statement: ir.Statement) -> str:
    return f"{os.path.basename(statement.location[-1].file)}:{statement.location[-1].line}"
