"""The operators for GeForce Blackwell, sm_120 and sm_121: the general kernel, with tensor cores that apply scales."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any, ClassVar

from ..arch import Arch
from ..dtypes import e2m1
from ..kernels.block_scaled_config import BlockScaledConfig
from ..lang import TensorType
from ..parts.block_scaled_loader import WORD
from ..parts.indexed import unwrapped
from ..runtime.program import Array
from . import geforce_menu, general_menu
from .arguments import GemmArguments
from .builtin import BuiltinGemm, described
from .forms import Form
from .general import GeneralDesignMetadata, GeneralGemm
from .grouped import IndexPtrGroupedGemmArguments
from .matrices import alignment
from .metadata import EpilogueMetadata
from .mma import MmaInstruction
from .plans import Targets
from .problem import GemmProblem
from .schedule import GemmLaunches, Reader
from .status import Status

_FAMILY = Arch(120, "f")


class BlockScaledMma(MmaInstruction):
    """mma.sync with .block_scale"""

    _targets = (_FAMILY.name,)

    @classmethod
    def shape_k(cls, operands: Any) -> int:
        return 64 if operands.A.dtype is operands.B.dtype is e2m1 else 32


class _Launches(GemmLaunches):
    def _operand(self, *arguments: Any) -> Any:
        """Scales come with their true alignment, even where their rows do not end on it."""
        matrix, index = unwrapped(super()._operand(*arguments))
        scale = matrix.scale
        aligned = max(min(alignment(scale.source.array, 1), WORD), 1)
        matrix = replace(matrix, scale=scale._replace(type=replace(scale.type, alignment=aligned, vector=1)))
        return replace(index, source=matrix) if index else matrix


class GeforceGemm(GeneralGemm):
    """NVFP4 by NVFP4, or any MX format by any other, with any epilogue."""

    supported_args_type: ClassVar[Any] = GemmArguments
    designed_for_min_cc = _FAMILY.cc
    HAS_RUN_ON_HARDWARE = False
    LAUNCHES = _Launches

    @classmethod
    def of_form(cls, form: Form, epilogue: EpilogueMetadata | None, cc: int | None, every: bool) -> list[BuiltinGemm]:
        is_for_card = cc is None or cc in _FAMILY.cards
        return _operators(form._replace(a="any", b="any", out="any"), epilogue) if is_for_card else []

    @classmethod
    def why_not(cls, args: Any) -> Status:
        forms = list(cls.forms(args))
        if forms and not any(map(geforce_menu.configs, forms)):
            return Status.fail("`A` and `B` must be both NVFP4, or each of an MX format")
        return super().why_not(args)

    def objection(self, problem: GemmProblem) -> str | None:
        indices = (problem.indices.get(x.label) for x in (problem.a, *problem.weights.values()))
        if problem.size[2] == 0:
            return "K is 0, so there are no scales"
        if problem.members:
            return "it takes groups by their offsets, and not as a list of problems"
        if problem.ragged == "k" or problem.is_permuted or any(index and index.mode == 1 for index in indices):
            return "it takes whole blocks along K, which groups along K or an index there would break up"
        if problem.summed:
            return "it cannot sum an operand, as only its tensor cores see the scaled values"
        return super().objection(problem)

    @property
    def _rates(self) -> general_menu.Rates:
        assert isinstance(self.config, BlockScaledConfig)
        return geforce_menu.rates(self.config)

    @property
    def _handicap(self) -> float:
        return 1.0

    def _targets(self, card: Arch) -> Targets:
        return Targets(_FAMILY, card.specific)

    def _reading(self, matrix: Array, side: str, ragged: str) -> tuple[Reader, int]:
        return _along_k, 1


class GroupedGeforceGemm(GeforceGemm):
    """The same kernel, with a scheduler that walks groups."""

    supported_args_type = IndexPtrGroupedGemmArguments
    designed_for_min_cc = _FAMILY.cc

    @classmethod
    def forms(cls, args: Any) -> Iterator[Form]:
        return Form.every_grouped(args, ["any"])


def _along_k(matrix: Array, letters: str) -> TensorType | None:
    """Bytes that are not aligned, or do not run along K, are repacked."""
    found = general_menu.operand_type(matrix, letters)
    return found if found and found.contiguous == letters[1] else None


@lru_cache(maxsize=4096)
def _operators(form: Form, epilogue: EpilogueMetadata | None) -> list[BuiltinGemm]:
    family = GroupedGeforceGemm if form.groups else GeforceGemm
    designs = (GeneralDesignMetadata.of(config, form, _FAMILY.cc) for config in geforce_menu.configs(form))
    named = (replace(design, mma_instruction_type=BlockScaledMma) for design in designs)
    return [family(described(family, "mma_scaled_gemm", _FAMILY.name, x, ["sm120"], epilogue)) for x in named]
