"""The operators that run a `Chain` in one kernel, with its hidden values in registers."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

from ...arch import SM90A, Arch
from ...kernels.chain_config import ChainConfig, for_wgmma
from ...kernels.mma_chain import mma_chain
from ...kernels.wgmma_chain import wgmma_chain
from ...parts import GroupedScheduler, PersistentScheduler, TilePerBlock
from ...parts.precision import HALF, INT8
from .. import cost, general, menu
from ..arguments import RuntimeArguments
from ..builtin_operator import verdict
from ..forms import Form
from ..hopper import WgmmaGemm, operator_of
from ..matrices import transposed
from ..metadata import OperatorMetadata
from ..mma import AmpereMma
from ..plans import Launches, Targets
from ..problem import GemmProblem
from ..schedule import GemmLaunches, Reader
from ..status import Status
from ..symbols import divisor, typical
from ..targets import TargetSm
from ..tma_operands import by_tma
from . import chain_menu
from .arguments import FusedArguments
from .chain import Chain, Products
from .operator import FusedDesignMetadata, FusedOperator
from .problem import FUSIONS, FusedProblem

_AMPERE = 80


@dataclass(unsafe_hash=True, kw_only=True)
class ChainDesignMetadata(FusedDesignMetadata):
    """The shapes here are those of its first product."""

    config: ChainConfig[Any]
    gemm: WgmmaGemm | None = None
    """What would run that alone, on Hopper."""
    method = "on_chip"


class OnChip(FusedOperator):
    design: ChainDesignMetadata

    @classmethod
    @abstractmethod
    def _menu(cls, kind: type[Chain], form: Form, cc: int | None) -> Sequence[OnChip]:
        """Narrowest first."""

    @abstractmethod
    def _products(self, problem: Any) -> Any:
        """As `Chain.on_chip` gives them."""

    @classmethod
    def of_form(
        cls, kind: type[FusedProblem], form: Form, problem: FusedProblem | None, cc: int | None, every: bool
    ) -> Sequence[FusedOperator]:
        operators = cls._menu(kind, form, cc) if issubclass(kind, Chain) and form.precision in (HALF, INT8) else []
        if not (problem and operators):
            return operators
        widths = [x.design.config.hidden for x in operators]
        narrowest = next((width for width in widths if width >= typical(problem.sizes["n"])), widths[-1])
        return [x for x in operators if x.design.config.hidden == narrowest]

    @classmethod
    def why_not(cls, args: RuntimeArguments) -> Status:
        assert isinstance(args, FusedArguments)
        if not issubclass(FUSIONS[args.function], Chain):
            return Status.fail(f"it is for two products in a row with nothing between, which {args.function} is not")
        operators = list(cls._generate_operators(lambda _: True, None, None, args))
        return verdict(operators, args.problem().form, args) if operators else super().why_not(args)

    def objection(self, problem: FusedProblem) -> str | None:
        if (reason := super().objection(problem)) or problem.is_empty:
            return reason
        if (n := problem.sizes["n"]) > self.design.config.hidden:
            return f"it holds up to {self.design.config.hidden} hidden values of a row, and there are {n}"
        if isinstance(products := self._products(problem), str):
            return products
        return "K is empty" if products[0].size[2] == 0 else None

    def _simulated_seconds(self, problem: FusedProblem) -> float:
        each = (cost.simulated_seconds(*x.likely_sizes[-1]) for x in self._products(problem))
        return sum(each) * (2 if self.design.gemm else 20)


class WgmmaChain(OnChip):
    """Hopper's two products in one kernel."""

    supported_args_type = FusedArguments
    designed_for_min_cc = SM90A.cc

    @classmethod
    def _menu(cls, kind: type[Chain], form: Form, cc: int | None) -> Sequence[OnChip]:
        return _by_wgmma(kind.FUNCTION, form) if cc in (None, SM90A.cc) else []

    def _products(self, problem: Any) -> Any:
        return problem.on_chip(by_tma=True, taps=getattr(self.design.config.first, "taps", 0))

    def _arrange(self, problem: FusedProblem) -> tuple[Products, tuple[int, int, int]]:
        """As the kernel will see them, and the contiguous modes of A and of each B. Both are stacked, or neither."""
        assert self.design.gemm
        first, second = products = self._products(problem)
        (tall0, modes0), (tall1, modes1) = map(self.design.gemm._arrange, products)
        return (products if tall0 is first or tall1 is second else (tall0, tall1)), (*modes0, modes1[1])

    def _seconds(self, problem: Any, card: cost.Card) -> float:
        if problem.is_empty:
            return 0.0
        (first, second), gemm, each = self._arrange(problem)[0], self.design.gemm, []
        assert gemm
        waits = any(x.label in second.unfoldings for x in second.inputs.values())
        for *works, (m, _, _, batches) in zip(gemm._works(first), gemm._works(second), first.likely_sizes, strict=True):
            work0, work1 = (x._replace(m=m, batches=batches) for x in works)
            each.append(chain_menu.seconds(self.design.config, work0, work1, card, problem.traffic, waits))
        return sum(each) / len(each)

    def _launches(self, problem: FusedProblem, card: Arch, sms: int) -> Launches:
        ((first, second), modes), config = self._arrange(problem), self.design.config
        a, b0, b1 = ((partial(by_tma, mode, False), mode) for mode in modes)
        launches = ChainLaunches(first, config.first, Targets(SM90A, SM90A))
        launches.read(a, b0)
        launches.chain(wgmma_chain, _changed(config, unfolds=launches.unfolds), second, b1)
        return launches


class MmaChain(OnChip):
    """Two products in one kernel by mma.sync, for the other cards from sm_80 on."""

    supported_args_type = FusedArguments
    designed_for_min_cc = _AMPERE

    @classmethod
    def _menu(cls, kind: type[Chain], form: Form, cc: int | None) -> Sequence[OnChip]:
        return _by_mma(kind.FUNCTION, form) if cc is None or cc >= _AMPERE else []

    def _products(self, problem: Any) -> Any:
        if isinstance(products := problem.on_chip(by_tma=False), str) or typical(products[0].size[3]) == 1:
            return products
        tall = [x.remembered("stacked", x.stacked) for x in products]
        return tall if all(tall) else products

    def objection(self, problem: FusedProblem) -> str | None:
        vector = 16 // self.design.form.a_dtype.itemsize
        if (reason := super().objection(problem)) or divisor(vector, problem.sizes["n"]) == vector:
            return reason
        return f"it reads whole vectors of the second weights, so N must be a multiple of {vector}"

    def _seconds(self, problem: Any, card: cost.Card) -> float:
        if problem.is_empty:
            return 0.0
        (first, second), size = self._products(problem), self.design.form.a_dtype.itemsize
        each = [chain_menu.mma_seconds(self.design.config, x, second.size[1], size, card) for x in first.likely_sizes]
        reading: float = problem.traffic / card.bandwidth / 1e9
        return sum(each) / len(each) * general.handicap(_AMPERE) + reading

    def _launches(self, problem: FusedProblem, card: Arch, sms: int) -> Launches:
        (first, second), config = self._products(problem), self.design.config
        if problem.controls.max_sms and config.first.scheduler is TilePerBlock:  # as in the GEMM
            config = _changed(config, scheduler=PersistentScheduler)
        turned = second.b._replace(array=transposed(second.b.array))
        sides = (first.a, "m"), (first.b, "n"), (turned, "n")
        a, b0, b1 = (general.reading(x.array, config.first, side, first.ragged) for x, side in sides)
        launches = ChainLaunches(first, config.first, Targets(Arch(_AMPERE), card))
        launches.read(a, b0)
        launches.chain(mma_chain, config, replace(second, weights={"b": turned}), b1)
        return launches


class ChainLaunches(GemmLaunches):
    """They begin as those of the first product."""

    def chain(
        self, kernel: Callable[..., None], config: ChainConfig[Any], following: GemmProblem, b: tuple[Reader, int]
    ) -> None:
        """In place of `multiply`. `b` is as in `read`, for the product that is `following`."""
        second, (lefts, rights) = ChainLaunches(following, self.config, self.targets, self), self.operands
        second.may_gather = False
        operands = lefts["a"], rights["b"], second._operand(following.b, following.a, "nkl", *b)
        self.repacked_bytes += second.repacked_bytes
        (_, inputs0, _), (_, inputs1, outputs) = self._epilogue(0), second._epilogue(0)
        graphs = self.problem.graph, following.graph
        self.add(kernel, config, graphs, second.working, *operands, inputs0, inputs1, outputs, self._groups())


def _changed(config: ChainConfig[Any], **changes: Any) -> ChainConfig[Any]:
    return replace(config, first=replace(config.first, **changes), second=replace(config.second, **changes))


@cache
def _by_wgmma(function: str, form: Form) -> list[OnChip]:
    operators = []
    for first, hidden, columns in chain_menu.choices(FUSIONS[function].CONVOLVES):
        gemm = operator_of(
            menu.Choice(replace(first, scheduler=GroupedScheduler) if form.groups else first), form, None
        )
        assert gemm
        config = for_wgmma(gemm.config, hidden, columns, form.a_dtype.itemsize)
        design = ChainDesignMetadata.around(gemm.design, function=function, config=config, gemm=gemm)
        traits = [*gemm.design.choice.traits(), *["paired"] * bool(first.blocks_per_sm)]
        operators.append(_named(WgmmaChain, "wgmma", "90a", design, traits))
    return operators


@cache
def _by_mma(function: str, form: Form) -> list[OnChip]:
    operators = []
    for plain in chain_menu.mma_configs(form.precision, form.a_dtype.itemsize):
        config = _changed(plain, scheduler=GroupedScheduler) if form.groups else plain
        design = ChainDesignMetadata(
            mma_instruction_type=AmpereMma,
            tile_shape=config.first.tile,
            cluster_shape=(1, 1, 1),
            num_smem_stages=config.first.stages,
            form=form,
            scheduler=config.first.scheduler,
            function=function,
            config=config,
        )
        operators.append(_named(MmaChain, "mma", str(_AMPERE), design, [f"sm{_AMPERE}"]))
    return operators


def _named(family: type[OnChip], unit: str, target: str, design: ChainDesignMetadata, traits: Iterable[str]) -> OnChip:
    """Tuning files hold these names, so a name must go on meaning the same configuration."""
    tile, cluster = ("x".join(map(str, shape)) for shape in (design.tile_shape, design.cluster_shape[:2]))
    shapes = f"tile{tile}.cluster{cluster}.hidden{design.config.hidden}.columns{design.config.second.tile[1]}"
    name = ".".join(["warpsmith", f"{unit}_{design.function}", design.subject(), design.method, shapes, *traits])
    return family(OperatorMetadata(name, family, [TargetSm(target)], design.operands(), design))
