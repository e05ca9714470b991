"""A batch of products, and a softmax over rows that span many tiles."""

from _common import check, random, size

import warpsmith as ws

batches, m, n, k = size((16, 1024, 4000, 64), (2, 24, 300, 64))
a, b = random(batches, m, k), random(batches, n, k).mT
scores = k**-0.5 * a.double() @ b.double()

weights, lse = ws.matmul_softmax(a, b, alpha=k**-0.5, return_lse=True)
check("softmax", weights, scores.softmax(-1))
check("log-sum-exp", lse, scores.logsumexp(-1), 1e-5)
