"""The operators that run a `Chain` in one kernel, with its hidden values in registers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import lru_cache, partial
from typing import Any

from ...arch import SM90A, Arch
from ...kernels.chain_config import ChainConfig
from ...kernels.halo_config import HaloConfig
from ...kernels.wgmma_chain import wgmma_chain
from ...parts import GroupedScheduler
from ...parts.precision import HALF, INT8
from .. import cost, menu
from ..arguments import RuntimeArguments
from ..builtin import GemmDesignMetadata
from ..forms import Form
from ..hopper import WgmmaGemm, by_tma, operator_of
from ..metadata import OperatorMetadata
from ..plans import Launches, Targets
from ..schedule import GemmLaunches
from ..status import Status
from ..symbols import typical
from . import chain_menu
from .arguments import FusedArguments
from .chain import Chain, Products
from .operator import FusedDesignMetadata, FusedOperator
from .problem import FUSIONS, FusedProblem


@dataclass(unsafe_hash=True, kw_only=True)
class ChainDesignMetadata(FusedDesignMetadata):
    """The shapes here are those of its first product."""

    config: ChainConfig
    gemm: WgmmaGemm
    """What would run that alone."""


class WgmmaChain(FusedOperator):
    """Hopper's two products in one kernel."""

    supported_args_type = FusedArguments
    designed_for_min_cc = SM90A.cc
    design: ChainDesignMetadata

    @classmethod
    def of_form(
        cls, kind: type[FusedProblem], form: Form, problem: FusedProblem | None, cc: int | None, every: bool
    ) -> Sequence[FusedOperator]:
        if not issubclass(kind, Chain) or cc not in (None, SM90A.cc) or form.precision not in (HALF, INT8):
            return []
        widths = list(chain_menu.WIDTHS)
        widths = [x for x in widths if x >= typical(problem.sizes["n"])][:1] if problem else widths
        choices = (x for hidden in widths for x in chain_menu.choices(hidden, kind.CONVOLVES))
        return list(filter(None, (_operator(kind.FUNCTION, x, form) for x in choices)))

    @classmethod
    def why_not(cls, args: RuntimeArguments) -> Status:
        assert isinstance(args, FusedArguments)
        if not issubclass(FUSIONS[args.function], Chain):
            return Status.fail(f"it is for two products in a row with nothing between, which {args.function} is not")
        return super().why_not(args)

    def objection(self, problem: Any) -> str | None:
        if (reason := super().objection(problem)) or problem.is_empty:
            return reason
        if (n := problem.sizes["n"]) > self.design.config.hidden:
            return f"it holds up to {self.design.config.hidden} hidden values of a row, and there are {n}"
        if isinstance(products := self._products(problem), str):
            return products
        return "K is empty" if products[0].size[2] == 0 else None

    def _products(self, problem: Any) -> Any:
        first = self.design.config.first
        return problem.on_chip(True, first.taps if isinstance(first, HaloConfig) else 0)

    def _arrange(self, problem: FusedProblem) -> tuple[Products, tuple[int, int, int]]:
        """As the kernel will see them, and the contiguous modes of A and of both B. Both are stacked, or neither."""
        first, second = products = self._products(problem)
        (tall0, modes0), (tall1, modes1) = map(self.design.gemm._arrange, products)
        return (products if tall0 is first or tall1 is second else (tall0, tall1)), (*modes0, modes1[1])

    def _seconds(self, problem: FusedProblem, card: cost.Card) -> float:
        if problem.is_empty:
            return 0.0
        (first, second), each = self._arrange(problem)[0], []
        waits = any(x.label in second.unfoldings for x in second.inputs.values())
        works = zip(self.design.gemm._works(first), self.design.gemm._works(second), first.likely_sizes, strict=True)
        for *pair, (m, _, _, batches) in works:
            work0, work1 = (x._replace(m=m, batches=batches) for x in pair)
            each.append(chain_menu.seconds(self.design.config, work0, work1, card, waits))
        return sum(each) / len(each)

    def _simulated_seconds(self, problem: FusedProblem) -> float:
        return 2 * sum(map(self.design.gemm._simulated_seconds, self._products(problem)))

    def _launches(self, problem: FusedProblem, card: Arch, sms: int) -> Launches:
        (products, modes), config, targets = self._arrange(problem), self.design.config, Targets(SM90A, SM90A)
        a, b0, b1 = ((partial(by_tma, mode, False), mode) for mode in modes)
        first = ChainLaunches(products[0], config.first, targets)
        first.read(a, b0)
        first.chain(wgmma_chain, config.unfolding() if first.unfolds else config, products[1], b1)
        return first


class ChainLaunches(GemmLaunches):
    """They begin as those of the first product."""

    def chain(self, kernel: Any, config: Any, following: Any, weights: Any) -> None:
        """After `read`. `weights` is the like of its arguments, for the B of the product that is `following`."""
        second, (lefts, rights) = ChainLaunches(following, self.config, self.targets, self), self.operands
        second.may_gather = False
        b1 = second._operand(following.b, following.a, "nkl", *weights)
        self.repacked_bytes += second.repacked_bytes
        (_, inputs0, _), (_, inputs1, outputs) = self._epilogue(0), second._epilogue(0)
        graphs, operands = (self.problem.graph, following.graph), (lefts["a"], rights["b"], b1)
        self.add(kernel, config, graphs, second.working, *operands, inputs0, inputs1, outputs, self._groups())


@lru_cache(maxsize=4096)
def _operator(function: str, choice: chain_menu.Choice, form: Form) -> WgmmaChain | None:
    """Tuning files hold these names, so a name must go on meaning the same configuration."""
    first = menu.Choice(replace(choice.first, scheduler=GroupedScheduler) if form.groups else choice.first)
    if not (gemm := operator_of(first, form, None)):
        return None
    config = ChainConfig.around(gemm.config, choice.hidden, choice.columns, form.a_dtype.itemsize)
    shared = {x.name: getattr(gemm.design, x.name) for x in fields(GemmDesignMetadata)}
    design = ChainDesignMetadata(**shared, function=function, config=config, gemm=gemm)
    shapes = gemm.metadata.operator_name[gemm.metadata.operator_name.index(".tile") :]
    traits = f".hidden{choice.hidden}.columns{choice.columns}" + ".paired" * bool(config.first.blocks_per_sm)
    name = f"warpsmith.wgmma_{function}.{design.subject()}.on_chip{shapes}{traits}"
    return WgmmaChain(OperatorMetadata(name, WgmmaChain, gemm.metadata.supported_targets, design.operands(), design))
