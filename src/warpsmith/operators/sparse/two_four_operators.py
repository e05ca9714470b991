"""The operators that multiply by a 2:4 A: on the wgmma kernel, and on the general one."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache, partial

from ...arch import SM90A
from ...formats import Format
from ...kernels.compress import Elements, reorder
from ...kernels.sparse_config import SparseConfig
from ...kernels.sweep import plain_sweep
from ...lang import ceil_div
from ...parts.precision import FP8, FP8_FAST, TO_BF16
from ...parts.two_four.matrix import TwoFour
from ...runtime.frameworks import Device
from ...runtime.program import Array
from .. import cost, selection
from ..arguments import GemmArguments
from ..builtin import BuiltinGemm, described, first_able
from ..encodings import run_type
from ..forms import Form
from ..general import GeneralDesignMetadata, GeneralGemm
from ..hopper import WgmmaDesignMetadata, WgmmaGemm
from ..limits import check
from ..matrices import batches_of, first_batch, is_shared, natural_mode
from ..menu import Choice
from ..mma import HopperWgmma
from ..plans import LINE, Passed
from ..problem import GemmProblem
from ..schedule import GemmLaunches, Reader
from ..tma_operands import by_tma
from . import two_four_cost, two_four_menu
from .two_four import TwoFourProblem


class TwoFourLaunches(GemmLaunches):
    problem: TwoFourProblem

    def read(self, a: tuple[Reader, int], b: tuple[Reader, int], may_gather: bool = True) -> None:
        if self.problem.paired:
            self._reorder_b()
        super().read(a, b, may_gather)
        reader, words, lefts = partial(by_tma, 1, False), self.problem.metadata, self.operands[0]
        in_place = reader(words.array, "mkl")
        metadata = Passed(in_place, words) if in_place else self._repacked(words, "mkl", reader, 1, None)
        lefts["a"] = TwoFour(lefts["a"], metadata)

    def _reorder_b(self) -> None:
        ((name, b),), (_, n, k, batches) = self.problem.weights.items(), self.problem.size
        kind, element, length = self.problem.kinds[b.label], b.array.dtype, b.array.shape[1]
        source = b._replace(array=first_batch(b.array)) if is_shared(b.array) else b
        pitch, distinct = ceil_div(length * element.itemsize, LINE) * LINE // element.itemsize, batches_of(source.array)
        copy = self.scratch(b.label, element, (n, pitch, distinct), (1, 0, 2))
        copy = copy._replace(array=copy.array._replace(shape=(n, length, distinct)))
        elements = Elements(element, kind.bits if isinstance(kind, Format) else element.width)
        sweep = plain_sweep((n, k, distinct), 128 // elements.bits, by_columns=natural_mode(b.array) == 0)
        self.add(reorder, sweep, elements, *(Passed(run_type(x.array, "rcl"), x) for x in (source, copy)))
        whole = Array(0, element, (n, length, batches), (pitch, 1, n * pitch * (distinct > 1)))
        self.problem = replace(self.problem, weights={name: copy._replace(array=whole)})


class WgmmaTwoFour(WgmmaGemm):
    supported_args_type = GemmArguments
    designed_for_min_cc = 90
    LAUNCHES = TwoFourLaunches

    def _seconds(self, problem: GemmProblem, card: cost.Card) -> float:
        assert isinstance(self.config, SparseConfig)
        return two_four_cost.seconds(self.config, self.work(problem), card)

    def _arrange(self, problem: GemmProblem) -> tuple[GemmProblem, tuple[int, int]]:
        """Only A can be sparse, so the problem is never transposed."""
        assert isinstance(problem, TwoFourProblem)
        is_free = problem.b.array.dtype.width == 16 and not problem.paired
        return problem, (1, natural_mode(problem.b.array) if is_free else 1)

    @property
    def sums_alike(self) -> bool:
        return not self.config.precision.promotes

    @property
    def _is_bulk(self) -> bool:
        return False


class GeneralTwoFour(GeneralGemm):
    supported_args_type = GemmArguments
    designed_for_min_cc = 80
    LAUNCHES = TwoFourLaunches

    @staticmethod
    def _arrange(problem: GemmProblem) -> GemmProblem:
        return problem


def form_of(problem: TwoFourProblem, cc: int) -> Form:
    """fp8 is widened where it has scales along K, or the card has no MMA for it: ptxas emulates sm_100's."""
    form = Form.of(problem, problem.stored)._replace(a="any", b="any", out="any")
    lacks_fp8 = cc < 89 or 100 <= cc < 120 or any(x and x.scale for x in form.formats)
    return form._replace(precision=TO_BF16) if form.precision in (FP8, FP8_FAST) and lacks_fp8 else form


@lru_cache(maxsize=1024)
def on_hopper(form: Form) -> list[BuiltinGemm]:
    # A step takes its scales by runs of 8 of A's stored columns and 16 of B's.
    if any(x and (x.indexed or x.block[1] % run) for x, run in zip(form.formats, (8, 16), strict=True)):
        return []
    operators: list[BuiltinGemm] = []
    for config in filter(None, (x.fitted_to(form.precision, form.formats) for x in two_four_menu.hopper(form))):
        design = WgmmaDesignMetadata(
            mma_instruction_type=HopperWgmma,
            tile_shape=config.tile,
            cluster_shape=config.cluster,
            num_smem_stages=config.stages,
            choice=Choice(replace(config, out_block=form.out_block)),
            form=form,
            scheduler=config.scheduler,
        )
        operators.append(WgmmaTwoFour(described(WgmmaTwoFour, "wgmma_sparse_gemm", "90a", design, [], None)))
    return operators


@lru_cache(maxsize=1024)
def on_any_card(form: Form, generation: int) -> list[BuiltinGemm]:
    designs = (GeneralDesignMetadata.of(config, form, generation) for config in two_four_menu.general(form))
    return [GeneralTwoFour(described(GeneralTwoFour, "mma_sparse_gemm", str(generation), x, [], None)) for x in designs]


@selection.able.register
def able(problem: TwoFourProblem, device: Device, every: bool) -> list[BuiltinGemm]:
    check(problem)
    if (cc := device.arch.cc) < 80:
        raise ValueError(f"`{problem.a.label}` is 2:4 sparse, which needs sm_80 or newer; decompress it")
    form = form_of(problem, cc)
    offers = on_hopper(form) if cc == SM90A.cc else [], on_any_card(form, 89 if cc >= 89 else 80)
    return first_able(problem, offers)
