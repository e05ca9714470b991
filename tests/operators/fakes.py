"""A third party's operators, which record what they are asked to do."""

import torch
from warpsmith.metadata import (
    BLASDesignMetadata,
    DenseTensorConstraints,
    EpilogueMetadata,
    GemmOperandsMetadata,
)

import warpsmith as ws

ROWS = DenseTensorConstraints(ws.Float16, (0, 0, 1), 8)


def zeros(*shape, dtype=torch.float16, device="cpu"):
    return torch.zeros(shape, dtype=dtype, device=device)


def gemm(m=16, n=24, k=32, *, dtype=torch.float16, device="cpu", **options):
    a, b, out = (zeros(*shape, dtype=dtype, device=device) for shape in ((m, k), (k, n), (m, n)))
    return ws.GemmArguments(a, b, out, torch.float32, **options)


class Epilogue:
    """As much of EpilogueArguments as the rest of the API relies on."""

    def __init__(self, graph, **tensors):
        self.graph, self.epilogue_fn, self.tensors = graph, graph, tensors

    def bound(self, out_shape, groups, advice="", rank=0):
        twin = Epilogue(self.graph, **self.tensors)
        twin.out_shape = out_shape
        return twin


class Recorder(ws.Operator):
    """One operator for each tile size. Its estimate is `seconds[tile]`."""

    supported_args_type = ws.GemmArguments
    designed_for_min_cc = 80
    target = "80"
    seconds = {64: None}  # noqa: RUF012

    def __init__(self, metadata):
        super().__init__(metadata)
        self.compiled, self.launched = [], []

    @classmethod
    def _generate_operators(cls, metadata_filter, epilogue_args=None, target_sm=None, args=None):
        for tile in cls.seconds:
            design = BLASDesignMetadata(
                mma_instruction_type=ws.mma.AmpereMma, tile_shape=(tile, tile, 32), cluster_shape=(1, 1, 1)
            )
            operands = GemmOperandsMetadata(ROWS, ROWS, ROWS, ws.Float32)
            epilogue = epilogue_args and EpilogueMetadata.from_args(epilogue_args)
            yield cls(ws.OperatorMetadata(f"{cls.__name__}{tile}", cls, [cls.target], operands, design, epilogue))

    def estimate(self, args):
        return self.seconds[self.metadata.design.tile_shape[0]]

    def _compile(self, args, target_sm):
        self.compiled.append(str(target_sm))
        return len(self.compiled)

    def _run(self, args, compiled_artifact, stream, workspace):
        self.launched.append((compiled_artifact.compiled_obj, stream, workspace))


def family(name="Toy", target="80", **members):
    required = {"supported_args_type": ws.GemmArguments, "designed_for_min_cc": ws.TargetSm(target).cc}
    return type(name, (Recorder,), required | {"target": target} | members)


def names(operators):
    return [operator.metadata.operator_name for operator in operators]
