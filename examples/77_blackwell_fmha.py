"""A language model's attention: training and fp8 prefill with grouped heads, MLA prefill, and paged MLA decoding.

On Hopper the scores stay in registers, where Blackwell has tensor memory. A decoding step's keys are split among the
SMs. Example 41 has packed sequences.
"""

import torch
from _common import DEVICE, check, random, size

import warpsmith as ws


def reference(q, k, v):
    """Causal, with the last query at the last key."""
    k, v = (x.double().repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = q.double() @ k.mT / q.shape[-1] ** 0.5
    is_seen = torch.ones(scores.shape[2:], dtype=torch.bool, device=DEVICE).tril(k.shape[2] - q.shape[2])
    return scores.where(is_seen, -torch.inf).softmax(-1) @ v


batch, heads, kv_heads, length, width = size((2, 16, 4, 1024, 128), (1, 2, 1, 12, 32))
q, k, v = (random(batch, n, length, width).requires_grad_() for n in (heads, kv_heads, kv_heads))
y, expected, dy = ws.attention(q, k, v, causal=True), reference(q, k, v), random(*q.shape)
check("forward", y, expected)
ours, exact = torch.autograd.grad(y, (q, k, v), dy), torch.autograd.grad(expected, (q, k, v), dy.double())
for name, found, wanted in zip("qkv", ours, exact, strict=True):
    check(f"d{name}", found, wanted.double())

scale = torch.tensor(1 / 64, device=DEVICE)
narrow = [(x.detach() / scale).to(torch.float8_e4m3fn) for x in (q, k, v)]
y = ws.attention(*narrow, causal=True, q_scale=scale, k_scale=scale, v_scale=scale)
check("fp8", y, reference(*(x.double() * scale for x in narrow)))

q, k, v = (random(batch, kv_heads, length, n) for n in (192, 192, 128))
check("MLA prefill", ws.attention(q, k, v, causal=True), reference(q, k, v))

# One head of 512 + 64 serves every query head as its key, and its first 512 as its value.
heads, page, pages, lengths = size((128, 64, 16, [1024, 300]), (2, 8, 3, [21]))
q, cache = random(batch, heads, 1, 576), random(batch * pages, 1, page, 576)
table = torch.randperm(batch * pages, dtype=torch.int32, device=DEVICE).view(batch, pages)
y = ws.attention(q, cache, cache[..., :512], page_table=table, kv_lengths=table.new_tensor(lengths))
latents = (cache[row].view(1, 1, -1, 576)[:, :, :n] for row, n in zip(table, lengths, strict=True))
check("MLA decoding", y, torch.cat([reference(q[i, None], x, x[..., :512]) for i, x in enumerate(latents)]))
