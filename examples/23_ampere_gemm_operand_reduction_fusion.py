"""A product that also sums one operand along K, as for the gradients of a linear layer's weight and bias."""

from _common import check, random, size
from torch import bfloat16

import warpsmith as ws

tokens, outputs, inputs = size((16384, 1024, 768), (700, 40, 56))
grad_output, x = random(tokens, outputs, dtype=bfloat16), random(tokens, inputs, dtype=bfloat16)

# K is long and the result is small, so the SMs split K among them.
grad_weight, grad_bias = ws.matmul_and_sum(grad_output.T, x)
check("weight's gradient", grad_weight, grad_output.double().T @ x.double())
check("bias's gradient", grad_bias, grad_output.double().sum(0), 1e-5)

_, totals = ws.matmul_and_sum(grad_output.T, x, of="b")
check("sums of B", totals, x.double().sum(0), 1e-5)
