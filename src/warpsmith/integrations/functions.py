"""The functions as users get them."""

import sys

from ..functions import attention as _attention
from ..functions import chained as _chained
from ..functions import conv as _conv
from ..functions import dequantize as _dequantize
from ..functions import einsum as _einsum
from ..functions import fusions as _fusions
from ..functions import grouped as _grouped
from ..functions import hypercomplex as _hypercomplex
from ..functions import matmul as _matmul
from ..functions import moe as _moe
from ..functions import quantize as _quantize
from ..functions import triangular as _triangular
from . import public

matmul, gated_matmul = public(_matmul.matmul), public(_matmul.gated_matmul)
grouped_matmul, moe = public(_grouped.grouped_matmul), public(_moe.moe)
quantize, dequantize = public(_quantize.quantize), public(_dequantize.dequantize)
conv1d, conv2d, conv3d = public(_conv.conv1d), public(_conv.conv2d), public(_conv.conv3d)
conv_transpose1d, conv_transpose2d = public(_conv.conv_transpose1d), public(_conv.conv_transpose2d)
conv_transpose3d = public(_conv.conv_transpose3d)
attention, einsum = public(_attention.attention), public(_einsum.einsum)
conv_dgrad, conv_wgrad = public(_conv.conv_dgrad), public(_conv.conv_wgrad)
matmul_softmax, matmul_topk_softmax = public(_fusions.matmul_softmax), public(_fusions.matmul_topk_softmax)
matmul_norm_matmul, matmul_and_sum = public(_fusions.matmul_norm_matmul), public(_fusions.matmul_and_sum)
chained_matmul, chained_conv2d = public(_chained.chained_matmul), public(_chained.chained_conv2d)
syrk, syr2k = public(_triangular.syrk), public(_triangular.syr2k)
trmm, symm = public(_triangular.trmm), public(_triangular.symm)
complex_matmul, quaternion_matmul = public(_hypercomplex.complex_matmul), public(_hypercomplex.quaternion_matmul)
quaternion_conv2d = public(_hypercomplex.quaternion_conv2d)

if sys.modules.get("jax"):  # so that `jax.device_put` can take a ScaledOperand before we have seen any JAX array
    from . import jax  # noqa: F401
