"""Attention as people write it."""

import math

import torch
from torch import nn
from torch.nn import functional

WIDTH, HEADS, HEAD, TABLE = 64, 4, 16, 800


def halves(x, angles):
    angles = torch.cat([angles, angles], -1)[:, None]
    first, second = x.chunk(2, -1)
    return x * angles.cos() + torch.cat([-second, first], -1) * angles.sin()


def neighbours(x, angles):
    cos, sin, even, odd = angles.cos()[:, None], angles.sin()[:, None], x[..., ::2], x[..., 1::2]
    return torch.stack([even * cos - odd * sin, odd * cos + even * sin], -1).flatten(-2)


def as_complex(x, angles):
    pairs = torch.view_as_complex(x.reshape(*x.shape[:-1], -1, 2))
    return torch.view_as_real(pairs * torch.polar(torch.ones_like(angles), angles)[:, None]).flatten(-2)


def partly(x, angles):
    return torch.cat([halves(x[..., :8], angles[..., :4]), x[..., 8:]], -1)


def backwards(x, angles):
    first, second = x.chunk(2, -1)
    angles = torch.cat([angles, angles], -1)[:, None]
    return x * angles.cos() + torch.cat([second, -first], -1) * angles.sin()


def unequal_halves(x, angles):
    angles = torch.cat([angles, 2 * angles], -1)[:, None]
    first, second = x.chunk(2, -1)
    return x * angles.cos() + torch.cat([-second, first], -1) * angles.sin()


class Decoder(nn.Module):
    """One layer with a cache, which takes a mask of padding and positions."""

    def __init__(self, turn=halves, groups=2, window=None, prefix=0, softcap=None, eager=False):
        super().__init__()
        torch.manual_seed(0)
        self.turn, self.groups, self.window, self.prefix = turn, groups, window, prefix
        self.softcap, self.eager = softcap, eager or softcap
        self.query, self.out = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)
        self.key, self.value = nn.Linear(WIDTH, groups * HEAD), nn.Linear(WIDTH, groups * HEAD, bias=False)
        self.register_buffer("table", torch.ones(TABLE, TABLE, dtype=torch.bool).tril())
        self.gain = nn.Parameter(torch.rand(WIDTH) + 0.5)

    def forward(self, x, mask, positions, keys, values):
        angles = positions[..., None] * 0.6 ** torch.arange(HEAD // 2)
        query, key, value = (
            each(x).unflatten(-1, (-1, HEAD)).transpose(1, 2) for each in (self.query, self.key, self.value)
        )
        query, key = self.turn(query, angles), self.turn(key, angles)
        places = torch.arange(mask.shape[1])
        age = torch.arange(x.shape[1])[:, None] + keys.shape[2] - places
        seen = (age >= 0) & (age < self.window) if self.window else age >= 0
        if self.window == TABLE:  # As older models do, from a table that is as long as their longest sequence.
            seen = self.table[keys.shape[2] : mask.shape[1], : mask.shape[1]]
        if self.prefix:  # Only a long sequence shows that this is not causal.
            seen = seen | (places == self.prefix)
        seen = seen & mask[:, None, None]
        keys, values = torch.cat([keys, key], 2), torch.cat([values, value], 2)
        if self.eager:
            key, value = (each.repeat_interleave(HEADS // self.groups, 1) for each in (keys, values))
            scores = query @ key.transpose(2, 3) / math.sqrt(HEAD)
            scores = torch.tanh(scores / self.softcap) * self.softcap if self.softcap else scores
            mixed = scores.masked_fill(~seen, -1e9).softmax(-1) @ value
        else:
            mixed = functional.scaled_dot_product_attention(query, keys, values, seen, enable_gqa=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * self.gain + x, keys, values

    def inputs(self, batch, length, past, mask=None):
        mask = torch.ones(batch, past + length, dtype=torch.bool) if mask is None else mask
        positions = (mask.cumsum(1) - 1).clamp(min=0)[:, past:]
        cache = (torch.randn(batch, self.groups, past, HEAD) for _ in range(2))
        return torch.randn(batch, length, WIDTH), mask, positions, *cache


class Encoder(nn.Module):
    """Layers as in BERT."""

    def __init__(self, layers=2):
        super().__init__()
        torch.manual_seed(0)
        self.first = nn.LayerNorm(WIDTH)
        self.layers = nn.ModuleList(
            nn.ModuleList([*(nn.Linear(WIDTH, WIDTH) for _ in range(4)), nn.LayerNorm(WIDTH)]) for _ in range(layers)
        )

    def forward(self, x, mask):
        x = self.first(x)
        for *projections, out, norm in self.layers:
            heads = (each(x).unflatten(-1, (HEADS, HEAD)).transpose(1, 2) for each in projections)
            mixed = functional.scaled_dot_product_attention(*heads, mask[:, None, None])
            x = norm(out(mixed.transpose(1, 2).flatten(2)) + x)
        return x


class Packed(nn.Module):
    """One projection for all three, and any function of the heads."""

    def __init__(self, attend):
        super().__init__()
        torch.manual_seed(0)
        self.attend, self.projection = attend, nn.Linear(WIDTH, 3 * WIDTH)

    def forward(self, x):
        query, key, value = self.projection(x).unflatten(-1, (3, HEADS, HEAD)).permute(2, 0, 3, 1, 4)
        return self.attend(query, key, value)


class Own(nn.Module):
    def __init__(self, **settings):
        super().__init__()
        torch.manual_seed(0)
        self.attention = nn.MultiheadAttention(WIDTH, HEADS, **settings)

    def forward(self, x, memory, padding):
        return self.attention(x, memory, memory, key_padding_mask=padding, need_weights=False)[0]
