"""Which block attends from which queries to which keys."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from ...dtypes import f32, i32, u32
from ...lang import (
    Bundle,
    Divisor,
    Tensor,
    Value,
    block_count,
    block_index,
    ceil_div,
    lane_index,
    loop,
    maximum,
    minimum,
    on_host,
    resident_blocks,
    where,
)
from ..cluster import Cluster
from ..grouped_scheduler import GroupedScheduler, Offsets
from ..region import Index


class Tiling(NamedTuple):
    rows: int
    keys: int
    """Of one step."""
    heads: int = 1
    """So many heads that share their keys share the rows too, each with a run of `positions`."""
    run: int = 1
    """In a paged cache, the keys that one copy brings."""
    is_triangular: bool = False
    """Whether later queries see more keys."""
    slices: int = 1
    """Values too wide for one block's registers are cut into so many, each with the same scores."""

    @property
    def positions(self) -> int:
        return self.rows // self.heads


@dataclass(frozen=True)
class Sequences(Bundle):
    """What each query sees. Query `i` stands at key `i`, or if `from_the_end` is 1, the last stands at the last key."""

    before: Any
    after: Any
    """The keys that it sees on either side of its own."""
    from_the_end: Any
    q_offsets: Any = None
    kv_offsets: Any = None
    kv_lengths: Any = None
    page_table: Any = None
    """These four are tables, as in `attention`."""
    q_lengths: Any = None
    """For the gradient of keys, where they and the queries change places."""

    def transposed(self) -> "Sequences":
        return Sequences(
            self.after, self.before, self.from_the_end, self.kv_offsets, self.q_offsets, q_lengths=self.kv_lengths
        )


class Work(NamedTuple):
    """A tile of rows, and its keys. Steps go down from the last key, so that none reads beyond a cache's length."""

    position: Value
    end: Value
    """The first row's place among the queries, and where its sequence ends."""
    end_in_use: Value
    """That may be earlier, by `q_lengths`."""
    head: Value
    head_end: Value
    kv_head: Value
    sequence: Value
    batch: Index
    kv_batch: Index
    kv_origin: Index
    """Where the sequence's keys start. All other keys count from there."""
    split: Index
    slice: Index
    own_key: Value
    """Where the first row stands."""
    low: Value
    high: Value
    top: Value
    """Its keys are from `low` up to `high`, which is rounded up to a whole run here."""
    steps: Value
    """One at least."""

    def row(self, tiling: Tiling, row: Value) -> tuple[Value, Value, Value]:
        """Its position, its head, and whether it exists."""
        further, ahead = divmod(row, tiling.positions) if tiling.heads > 1 else (0, row)
        position, head = self.position + ahead, self.head + further
        return position, head, (position < self.end) & (head < self.head_end)

    def lane_rows(self, tiling: Tiling, first_row: Value) -> Iterator[tuple[Value, Value, Value]]:
        """The same for this lane's two, among a warp's 16."""
        return (self.row(tiling, first_row + lane_index() // 4 + down) for down in (0, 8))


class AttentionScheduler:
    """Resident blocks take turns. Under a triangular mask a turn is a long tile and the matching short one."""

    def __init__(
        self, tiling: Tiling, sequences: Sequences, q: Tensor, keys: Value, kv_heads: Value, splits: Index = 1
    ) -> None:
        """`keys` are those of a batch, or of a page."""
        self.tiling, self.sequences, (self.length, _, heads, batches) = tiling, sequences, q.shape
        table, self.group = sequences.page_table, on_host(heads // kv_heads)
        self.capacity = keys if table is None else on_host(keys * table.shape[1])
        self.splits = splits if isinstance(splits, int) else Divisor(splits)
        self.chunks = Divisor(ceil_div(self.group, tiling.heads))
        self.columns = Divisor(kv_heads * self.chunks.value * splits * tiling.slices)
        if offsets := sequences.q_offsets:
            problem = self.length, self.columns.value, self.columns.value, offsets.shape[0] + 1
            self.packed = GroupedScheduler(
                problem, (tiling.positions, 1, 1), Cluster(), 8, groups=Offsets("m", _Bounds(offsets, self.length))
            )
            self.blocks = self.packed.blocks
            return
        self.tiles, columns = on_host(ceil_div(self.length, tiling.positions)), self.columns.value * batches
        self.together = on_host(where(self.tiles * columns > resident_blocks(), 2, 1)) if tiling.is_triangular else 1
        self.turns_down = Divisor(ceil_div(self.tiles, self.together))
        self.turns = on_host(self.turns_down.value * columns)
        self.blocks = minimum(self.turns, resident_blocks())

    @classmethod
    def forward(cls, tiling: Tiling, sequences: Sequences, q: Tensor, k: Tensor, out: Tensor) -> Self:
        """The keys are split if `out` is f32."""
        return cls(tiling, sequences, q, k.shape[0], k.shape[2], out.shape[4] if out.dtype is f32 else 1)

    def works(self) -> Iterator[Work]:
        """A traced loop, which whole warps must run."""
        if offsets := self.sequences.q_offsets:
            for tile in self.packed.tiles():
                assert tile.ends.m is not None
                begin = _entry(offsets, tile.batch - 1, tile.ends.m)
                yield self._work(tile.m, begin, tile.ends.m, tile.n, tile.batch - 1, 0)
            return
        for turn in loop(block_index(), self.turns, block_count()):
            rest, short = divmod(turn, self.turns_down)
            (batch, column), long = divmod(rest, self.columns), self.tiles - 1 - short
            for second in loop(where(short < long, self.together, 1)) if self.tiling.is_triangular else [0]:
                position = where(second == 1, short, long) * self.tiling.positions
                yield self._work(position, 0, self.length, column, batch, batch)

    def work_at(self, position: Value, head: Value, batch: Value) -> Work:
        """For a kernel that chooses its own tiles, each of one head. Sequences must not be packed, nor keys split."""
        return self._work(position, 0, self.length, head, batch, batch)

    def _work(self, position: Value, begin: Index, end: Value, column: Value, sequence: Value, batch: Index) -> Work:
        tiling, sequences, run = self.tiling, self.sequences, self.tiling.run
        column, part = divmod(column, tiling.slices)
        chunk, split = divmod(column, self.splits)
        kv_head, chunk = divmod(chunk, self.chunks)
        origin, keys = self._keys(sequence)
        length = _entry(sequences.q_lengths, sequence, end - begin) if sequences.q_lengths else end - begin
        own = position - begin + sequences.from_the_end * (keys - length)
        last = own + minimum(end - position, tiling.positions) - 1
        high = minimum(maximum(last + sequences.after + 1, 0), keys)
        low, top = minimum(maximum(own - sequences.before, 0), high), ceil_div(high, run) * run
        if isinstance(self.splits, Divisor):
            share = divmod(ceil_div(top - low, tiling.keys) + self.splits.value - 1, self.splits)[0] * tiling.keys
            top = maximum(top - split * share, 0)
            high = minimum(high, top)
            low = minimum(maximum(low, top - share), high)
        head, head_end = kv_head * self.group + chunk * tiling.heads, (kv_head + 1) * self.group
        rows, kv_batch = (position, end, begin + length, head, head_end), 0 if sequences.kv_offsets else sequence
        steps = maximum(ceil_div(top - low, tiling.keys), 1)
        return Work(*rows, kv_head, sequence, batch, kv_batch, origin, split, part, own, low, high, top, steps)

    def _keys(self, sequence: Value) -> tuple[Index, Value]:
        """Where they start, and how many there are. Whatever the tables hold, they are within bounds."""
        offsets, lengths = self.sequences.kv_offsets, self.sequences.kv_lengths
        origin, keys = 0, self.capacity
        if q_offsets := self.sequences.q_offsets:
            keys = where(sequence.to(u32) < q_offsets.shape[0] - 1, keys, 0)
        if offsets:
            origin = _entry(offsets, sequence, keys)
            keys = maximum(_entry(offsets, sequence + 1, keys) - origin, 0)
        return origin, _entry(lengths, sequence, keys) if lengths else keys


class _Bounds(NamedTuple):
    """Offsets and then the total, so that what lies before the sequences or after them is a group too, with no keys."""

    offsets: Tensor
    total: Value

    def load(self, index: Value, count: int, wanted: Value) -> Value:
        is_listed = index < self.offsets.shape[0]
        return where(is_listed, self.offsets.load(index, count, wanted & is_listed), self.total)


def _entry(table: Tensor, index: Value, most: Value) -> Any:
    return minimum(maximum(table.load(index, 1, index.to(u32) < table.shape[0])[0], 0), most).to(i32)
