"""One exported function: its declarations, its checks, and its choice among plans."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import product

from ..emit.code import Names
from ..operators.verified import NOT_RUN
from .expressions import block, braced, call, comment, string
from .jobs import Job, Winner
from .launchers import NOTICE
from .plans import ExportedPlan, short_name
from .switch import VARIABLE
from .targets import Target, in_order

_GIVEN = "const Arguments& p", "[[maybe_unused]] const Card& card"


class Function:
    def __init__(self, job: Job) -> None:
        """`job` is any of those whose plans it will get."""
        self.shape, self.interface, self.epilogue = job.shape.function(), job.interface(), job.request.epilogue
        self.prefix, self.name = self.interface.prefix, self.interface.name
        self.symbol = f"{self.prefix}_{self.name}"
        self.plans: dict[Target, dict[ExportedPlan, list[Winner]]] = defaultdict(dict)

    def add(self, target: Target, plan: ExportedPlan, winners: list[Winner]) -> None:
        self.plans[target].setdefault(plan, []).extend(winners)

    @property
    def operators(self) -> list[str]:
        return sorted({plan.operator for plans in self.plans.values() for plan in plans})

    @property
    def unproved(self) -> list[str]:
        """Those of its operators that have not run on hardware."""
        return sorted({plan.operator for plans in self.plans.values() for plan in plans if plan.is_unproved})

    def declarations(self) -> str:
        fields = (
            f"{kind} {', '.join(names)};" + f"  // {note}" * bool(note) for kind, names, note in self.interface.fields()
        )
        described = self.shape.formula() + (f", and then:\n{self.epilogue.text.strip()}" if self.epilogue else "")
        if self.unproved:
            described += f"\n{len(self.unproved)} of its operators have {NOT_RUN}, and need {VARIABLE}."
        struct = block("typedef struct", fields, f" {self.symbol}_arguments;")
        return "\n".join([comment(described), struct, "", *(f"{head};" for head in self._heads())])

    def files(self) -> dict[str, str]:
        """The estimates stand apart, as they are long and nobody need read them."""
        names, plans = Names([]), dict.fromkeys(plan for plans in self.plans.values() for plan in plans)
        named = {plan: names.claim(short_name(plan.operator)) for plan in plans}
        tests = {conditions: names.claim("admits") for conditions in dict.fromkeys(x.conditions for x in plans)}
        kernels = sorted({kernel.name for plan in plans for kernel in plan.kernels})
        estimates = [
            f"// {NOTICE} The cost model's estimate for each plan of {self.name}.cpp, which includes this.",
            *(block(call(f"double {name}", _GIVEN), plan.seconds) for plan, name in named.items()),
        ]
        source = [
            f"// {NOTICE}\n" + "\n".join(f'#include "../kernels/{name}.h"' for name in kernels),
            f"namespace {self.prefix}_detail {{\nnamespace {{",
            f"using Arguments = {self.symbol}_arguments;",
            f'namespace seconds {{\n#include "{self.name}_seconds.inc"\n}}',
            *(block(call(f"Status {name}", [*_GIVEN, "Call& call"]), plan.launches) for plan, name in named.items()),
            *(block(call(f"bool {name}", _GIVEN), [_conjunction(conditions)]) for conditions, name in tests.items()),
            block("Status dispatch(Arguments p, Call& call)", [*self._checks(), *self._choice(named, tests)]),
            "}\n}",
            *self._entries(),
        ]
        return {
            f"src/{self.name}.cpp": "\n\n".join(source) + "\n",
            f"src/{self.name}_seconds.inc": "\n\n".join(estimates) + "\n",
        }

    def _heads(self) -> tuple[str, str, str]:
        arguments = f"const {self.symbol}_arguments* arguments"
        others = "void* workspace", "size_t workspace_bytes", "struct CUstream_st* stream"
        return (
            f"size_t {self.symbol}_workspace_size({arguments})",
            f"const char* {self.symbol}_operator({arguments})",
            call(f"{self.prefix}_status {self.symbol}", [arguments, *others]),
        )

    def _entries(self) -> Iterator[str]:
        inner = f"{self.prefix}_detail"
        ask, launch = (
            f"{inner}::ask({inner}::dispatch, arguments)",
            f"{inner}::launch({inner}::dispatch, arguments, workspace, workspace_bytes, stream)",
        )
        for head, result in zip(self._heads(), (f"{ask}.needed", f"{ask}.chosen", launch), strict=True):
            yield block(head, [f"return {result};"])

    def _checks(self) -> Iterator[str]:
        sizes, may_be_zero, arrays = self.interface.sizes, self.interface.may_be_zero, self.interface.arrays
        limits = {size: range(size not in may_be_zero, 2**31) for size in sizes} | dict(self.interface.limits)
        checks = {size: f'TRY(check_size("{size}", p.{size}, {x.start}, {x.stop}));' for size, x in limits.items()}
        yield from (checks[size] for size in sizes if size not in self.interface.bounds)
        for size, multiple in self.interface.multiples.items():
            yield f'TRY(check_whole_bytes("{size}", p.{size}, {multiple}));'
        for slot, name in self.interface.numbers.items():
            if allowed := self.interface.ranges.get(slot):
                yield f'TRY(check_number("{name}", p.{name}, {allowed[0]!r}, {allowed[1]!r}));'
        yield f"if ({' || '.join(f'p.{size} == 0' for size in may_be_zero) or 'false'}) return SUCCESS;"
        yield from (checks[size] for size in self.interface.bounds)
        yield from (f"int64_t {array.name}_stride = 1;" for array in arrays if "" in array.extents)
        rows = []
        for array in arrays:
            strides = {axis: f"&p.{field}" for axis, field in array.strides.items()} | {"": f"&{array.name}_stride"}
            axes = braced(braced([extent, strides[axis]]) for axis, extent in array.extents.items())
            use = "output" if array.is_written else array.use
            rows.append(braced([f'"{array.name}"', f"Use::{use}", f"p.{array.name}", array.dtype.itemsize, axes]) + ",")
        yield block("const Array arrays[] =", rows, ";")
        yield "TRY(check_arrays(arrays, std::size(arrays), call));"
        yield f"TRY(call.find_card({self.shape.most_sms or ''}));"

    def _choice(self, named: dict[ExportedPlan, str], tests: dict[tuple[str, ...], str]) -> Iterator[str]:
        """Targets with the same plans share a branch, and the branch of the newest cards comes first.

        Before them all come the plans that have not run on hardware, in branches that only a verified card enters.
        """
        branches: dict[tuple[bool, tuple[str, ...]], list[Target]] = defaultdict(list)
        for is_unproved, target in product((False, True), in_order(self.plans)):
            groups: dict[tuple[bool, str], list[str]] = defaultdict(list)
            for plan, winners in (x for x in self.plans[target].items() if x[0].is_unproved == is_unproved):
                name = named[plan]
                seconds = "".join(f"{_is_winner(x)} ? 0 :\n    " for x in winners) + f"seconds::{name}(p, card)"
                offer = call("best.consider", [name, seconds], ";")
                groups[plan.is_last_resort, tests[plan.conditions]].append(offer)
            lines = (
                block(f"if ({'!best && ' * is_last_resort}{test}(p, card))", offers)
                for (is_last_resort, test), offers in sorted(groups.items(), key=lambda group: group[0][0])
            )
            if groups:
                branches[is_unproved, tuple(lines)].append(target)

        yield "\nconst Card& card = call.card;\nChoice<Arguments> best;"
        for (is_unproved, branch), targets in reversed(branches.items()):
            opens = f"best.is_open({' || '.join(target.test for target in targets)})"
            yield block(f"if ({opens}{' && best.may_try_unproved(card)' * is_unproved})", branch)
        yield "return best.run(p, call);"


def _conjunction(conditions: tuple[str, ...]) -> str:
    return "return " + ("\n    && ".join(conditions) or "true") + ";"


def _is_winner(winner: Winner) -> str:
    return " && ".join([*(f"p.{name} == {size}" for name, size in winner.sizes), f"card.is({string(winner.card)})"])
