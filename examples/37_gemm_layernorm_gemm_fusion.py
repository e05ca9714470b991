"""layer_norm(X @ W0) @ W1, and the same with an RMS norm and a residual stream that is updated in place."""

from _common import check, random, size
from torch.nn.functional import layer_norm, rms_norm

import warpsmith as ws

m, k, n, p = size((16384, 1024, 768, 3072), (40, 64, 136, 48))
x, w0, w1, gamma, beta = random(m, k), random(n, k).T / k**0.5, random(p, n).T, random(n), random(n)
hidden = x.double() @ w0.double()

result = ws.matmul_norm_matmul(x, w0, w1, norm_weight=gamma, norm_bias=beta)
check("layer norm", result, layer_norm(hidden, (n,), gamma.double(), beta.double()) @ w1.double())

stream = random(m, n)
hidden += stream
options = {"norm": "rms", "norm_weight": gamma, "residual": stream, "return_hidden": True}
result, _ = ws.matmul_norm_matmul(x, w0, w1, **options, out=(None, stream))
check("RMS norm", result, rms_norm(hidden, (n,), gamma.double(), 1e-5) @ w1.double())
check("residual stream", stream, hidden)
