"""Which values are written out where they are used, as in the Python, and which get a declaration of their own."""

from collections import defaultdict

from .. import ir


def inlined(body: ir.Block) -> set[ir.Value]:
    return _Inliner(body).chosen


def contiguous(take: ir.Take) -> bool:
    return 1 in (take.layout.stride, take.layout.shape)


class _Inliner:
    def __init__(self, body: ir.Block) -> None:
        statements = list(ir.walk(body))
        self.position = {statement: i for i, statement in enumerate(statements)}
        self.users: dict[ir.Value, list[ir.Statement]] = defaultdict(list)
        self.writes: dict[ir.Value, list[int]] = defaultdict(list)
        self.loops: list[range] = []
        for i, statement in enumerate(statements):
            for operand in statement.operands:
                self.users[operand].append(statement)
                if isinstance(operand, ir.Variable) and not isinstance(statement, ir.Take):
                    self.writes[operand].append(i)
            if isinstance(statement, ir.Loop | ir.While):
                self.loops.append(range(i, i + 1 + sum(1 for _ in ir.walk(statement.blocks[0]))))

        self.chosen: set[ir.Value] = set()
        for statement in reversed(statements):
            if statement.result is not None and self._inlines(statement, statement.result):
                self.chosen.add(statement.result)

    def _inlines(self, statement: ir.Statement, value: ir.Value) -> bool:
        users = self.users[value]
        if value.name is not None:
            return False
        if value.length is not None and any(isinstance(user, ir.Call) for user in users):
            return isinstance(statement, ir.Take) and self._addressable(statement) and self._unchanged(statement, value)
        match statement:
            case ir.Take():
                return self._unchanged(statement, value)
            case ir.Compute(operation=operation):
                picked_from = any(isinstance(user, ir.Take) for user in users)
                packs = operation.paired is not None and value.length is not None
                return len(users) == 1 and not packs and not (picked_from and value.length is not None)
            case ir.Call() if value.length is None and len(users) == 1:
                tested_at_once = isinstance(users[0], ir.Branch) and self._next(statement, users[0])
                return statement.pure or tested_at_once
        return False

    def _next(self, first: ir.Statement, second: ir.Statement) -> bool:
        return self.position[second] == self.position[first] + 1

    @staticmethod
    def _addressable(take: ir.Take) -> bool:
        """Whether an atom can have a pointer into the source. Narrow elements must start on a word."""
        source, offset = take.operands
        on_word = isinstance(offset, ir.Constant) and offset.value * source.dtype.itemsize % 4 == 0
        declared = not isinstance(source.definition, ir.Take)
        return contiguous(take) and declared and (source.dtype.width >= 32 or on_word)

    def _sites(self, value: ir.Value) -> list[ir.Statement]:
        """The statements whose text would hold this value's expression."""
        return [
            site
            for user in self.users[value]
            for site in (self._sites(user.result) if user.result in self.chosen and user.result else [user])
        ]

    def _unchanged(self, take: ir.Take, value: ir.Value) -> bool:
        """Whether the source still holds the same contents wherever the read would move to."""
        source, start = take.operands[0], self.position[take]
        in_step = value.length == source.length and contiguous(take)
        for site in self._sites(value):
            here = self.position[site]
            end = max((loop.stop for loop in self.loops if here in loop and start not in loop), default=here)
            # An assignment goes element by element, so it may read its own target only in step.
            end = max(end, here + (not in_step))
            if any(start < write < end for write in self.writes[source]):
                return False
        return True
