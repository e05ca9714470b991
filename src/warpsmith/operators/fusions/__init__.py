"""Products fused with what follows them. Each fusion is one `FusedProblem`, in a file of its own."""

from .chain import ChainedMatmul
from .chained_conv import ChainedConv
from .norm import Norm
from .operand_sum import OperandSum
from .softmax import Softmax
from .top_k import TopK

__all__ = ["ChainedConv", "ChainedMatmul", "Norm", "OperandSum", "Softmax", "TopK"]
