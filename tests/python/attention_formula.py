"""Attention as PyTorch computes its formula in float64, on the CPU."""

import numpy as np
import torch


def philox(counter, key):
    """Philox4x32-10 on four arrays of 32-bit words, held in uint64."""
    a, b, c, d = counter
    for turn in range(10):
        left, right = a * np.uint64(0xD2511F53), c * np.uint64(0xCD9E8D57)
        low, high = ((word + turn * step) % 2**32 for word, step in zip(key, (0x9E3779B9, 0xBB67AE85), strict=True))
        a, b, c, d = right >> 32 ^ b ^ low, right % 2**32, left >> 32 ^ d ^ high, left % 2**32
    return a, b, c, d


def dropout_mask(shape, chance, seed, offset):
    """Where a key is kept, by the rule in kiln/attention.h."""
    *rows, keys = shape
    blocks = np.arange(np.prod(rows) * -(-keys // 8), dtype=np.uint64)
    offsets = np.full_like(blocks, offset)
    words = philox((blocks % 2**32, blocks >> 32, offsets % 2**32, offsets >> 32), (seed % 2**32, seed >> 32))
    numbers = np.stack(words, -1).astype("<u4").view("<u2").reshape(*rows, -1)[..., :keys]
    return torch.from_numpy(numbers >= int(65536 * np.float32(chance)))


def _lengths(given, whole):
    return torch.tensor(whole) if given is None else given.view(-1, 1, 1, 1)


def formula(q, k, v, *, causal=None, window=0, scale=None, softcap=0, dropout=0, **tensors):
    """Gives o and lse, from the arguments of kiln.torch.attention."""
    k, v = (t.repeat_interleave(q.shape[1] // t.shape[1], 1) for t in (k, v))
    z = q @ k.mT * (q.shape[-1] ** -0.5 if scale is None else scale)
    z = (softcap * torch.tanh(z / softcap) if softcap else z) + tensors.get("bias", 0)

    queries, keys = _lengths(tensors.get("query_lengths"), q.shape[2]), _lengths(tensors.get("key_lengths"), k.shape[2])
    i, j = torch.arange(q.shape[2])[:, None], torch.arange(k.shape[2])
    behind = i + (keys - queries if causal == "last" else 0) - j
    seen = (i < queries) & (j < keys) & tensors.get("mask", True)
    seen = seen & (behind >= 0 if causal else True) & (behind.abs() < window if window else True)

    sinks = tensors["sinks"].view(-1, 1, 1) if "sinks" in tensors else torch.tensor(-torch.inf, dtype=z.dtype)
    sinks = sinks.expand(*z.shape[:3], 1).masked_fill(i >= queries, -torch.inf)
    z = torch.cat([z.masked_fill(~seen, -torch.inf), sinks], -1)
    empty = z.isneginf().all(-1, keepdim=True)
    p = z.masked_fill(empty, 0).softmax(-1).masked_fill(empty, 0)[..., :-1]
    if dropout:
        p = p * dropout_mask(p.shape, dropout, *tensors["seed"].tolist()) / (1 - dropout)
    return p @ v, z.logsumexp(-1)


def widened(tensors):
    """Copies on the CPU, in float64 where they are real. Whatever is no tensor stays as it is."""

    def widen(t):
        return t.detach().cpu().double().requires_grad_(t.requires_grad) if t.is_floating_point() else t.cpu()

    return {name: widen(t) if torch.is_tensor(t) else t for name, t in tensors.items()}
