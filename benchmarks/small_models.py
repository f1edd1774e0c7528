"""Small torch models of many families, each with the inputs that are valid for it."""

import numpy as np
import torch
from searching import Domain, integers, lengths, padding_mask, reals
from torch import nn
from torch.nn import functional as F

MODELS = {}
BATCH = (1, 2, 9)


def takes(sizes=(), **inputs):
    def register(make):
        used = {dim for each in inputs.values() for dim in each.dims}
        known = {"batch": BATCH, **dict(sizes)}
        MODELS[make.__name__.lower()] = make, Domain(inputs, {name: known[name] for name in known if name in used})
        return make

    return register


def build(name):
    """The same model on every call. Its norms are moved off their first values, as training would move them."""
    torch.manual_seed(0)
    model = MODELS[name][0]().eval()
    for layer in model.modules():
        if "Norm" in type(layer).__name__:
            for key, tensor in layer.state_dict().items():
                if tensor.is_floating_point():
                    tensor.uniform_(*(0.5, 1.5) if key in ("weight", "running_var") else (-0.3, 0.3))
    return model


@takes(input=reals("batch", 12))
def mlp():
    layers = [nn.Linear(12, 24), nn.ReLU(), nn.Linear(24, 24), nn.LayerNorm(24), nn.GELU(), nn.Linear(24, 16)]
    return nn.Sequential(*layers, nn.LeakyReLU(0.1), nn.Linear(16, 5), nn.Softmax(-1))


@takes({"height": (8, 12, 33), "width": (8, 16, 33)}, input=reals("batch", 3, "height", "width"))
def cnn():
    first = [nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    second = [nn.Conv2d(8, 8, 3, padding=1), nn.GroupNorm(2, 8), nn.ELU(), nn.AvgPool2d(3, 1, 1)]
    return nn.Sequential(*first, *second, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 4))


@takes(image=reals("batch", 4, 8, 8))
class Mobile(nn.Module):
    def __init__(self):
        super().__init__()
        self.expand = nn.Sequential(nn.Conv2d(4, 12, 1), nn.BatchNorm2d(12), nn.ReLU6())
        self.depthwise = nn.Sequential(nn.Conv2d(12, 12, 3, padding=1, groups=12), nn.BatchNorm2d(12), nn.Hardswish())
        self.gate = nn.Sequential(nn.Conv2d(12, 4, 1), nn.ReLU(), nn.Conv2d(4, 12, 1), nn.Hardsigmoid())
        self.project = nn.Conv2d(12, 4, 1)

    def forward(self, image):
        x = self.depthwise(self.expand(image))
        return image + self.project(x * self.gate(x.mean((2, 3), keepdim=True)))


@takes(image=reals("batch", 2, 8, 8))
class Segmenter(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.ReflectionPad2d(1), nn.Conv2d(2, 6, 3), nn.InstanceNorm2d(6, affine=True))
        self.down = nn.Sequential(nn.PReLU(6), nn.Conv2d(6, 6, 3, 2, 1), nn.SiLU())
        self.up, self.head = nn.ConvTranspose2d(6, 6, 2, 2), nn.Conv2d(18, 3, 3, padding=2, dilation=2)

    def forward(self, image):
        fine = self.stem(image)
        coarse = self.down(fine)
        smooth = F.interpolate(coarse, scale_factor=2, mode="bilinear")
        return self.head(torch.cat([fine, self.up(coarse), smooth], 1)).log_softmax(1)


class Attention(nn.Module):
    def __init__(self, width=16, heads=2):
        super().__init__()
        self.heads, self.mix, self.out = heads, nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x, allowed, rotate=lambda x: x):
        query, key, value = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in self.mix(x).chunk(3, -1))
        scores = rotate(query) @ rotate(key).transpose(2, 3) / query.shape[-1] ** 0.5
        return self.out((scores.masked_fill(~allowed, -1e9).softmax(-1) @ value).transpose(1, 2).flatten(2))


@takes({"length": (1, 7, 64)}, ids=integers(50, "batch", "length"), mask=padding_mask("batch", "length"))
class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places, self.attention = nn.Embedding(50, 16), nn.Embedding(64, 16), Attention()
        self.norms = nn.ModuleList(nn.LayerNorm(16) for _ in range(2))
        self.feed = nn.Sequential(nn.Linear(16, 32), nn.GELU(), nn.Linear(32, 16))

    def forward(self, ids, mask):
        x = self.words(ids) + self.places(torch.arange(ids.shape[1]))
        x = self.norms[0](x + self.attention(x, mask[:, None, None].bool()))
        return self.norms[1](x + self.feed(x))


@takes({"length": (1, 6, 96)}, ids=integers(40, "batch", "length"))
class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.norm, self.attention = nn.Embedding(40, 16), nn.RMSNorm(16, eps=1e-6), Attention()
        self.gate, self.up, self.head = nn.Linear(16, 24), nn.Linear(16, 24), nn.Linear(24, 40)
        self.register_buffer("frequencies", 100 ** -(torch.arange(4) / 4))

    def forward(self, ids):
        places = torch.arange(ids.shape[1])
        angles = (places[:, None] * self.frequencies).repeat(1, 2)
        behind = places[:, None] - places

        def rotate(x):
            return x * angles.cos() + torch.cat([-x[..., 4:], x[..., :4]], -1) * angles.sin()

        x = self.words(ids)
        x = x + self.attention(self.norm(x), (behind >= 0) & (behind < 24), rotate)
        return torch.tanh(self.head(F.silu(self.gate(x)) * self.up(x)) / 5) * 5


@takes({"length": (1, 6, 48)}, x=reals("batch", "length", 5), lengths=lengths("length", "batch"))
class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn, self.head = nn.LSTM(5, 8, batch_first=True), nn.Linear(16, 3)

    def forward(self, x, lengths):
        states = self.rnn(x)[0]
        inside = (torch.arange(x.shape[1]) < lengths[:, None])[..., None]
        last = states.gather(1, (lengths - 1)[:, None, None].expand(-1, 1, 8))[:, 0]
        return self.head(torch.cat([last, (states * inside).sum(1) / lengths[:, None]], 1))


@takes({"length": (1, 5, 40)}, ids=integers(30, "batch", "length"))
class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.rnn = nn.Embedding(30, 6), nn.GRU(6, 6, batch_first=True, bidirectional=True)
        self.head = nn.Linear(12, 4)

    def forward(self, ids):
        scores = self.head(self.rnn(self.words(ids))[0]).log_softmax(-1)
        return scores * (ids != 0)[..., None]


@takes(user=integers(1000, "batch"), items=integers(200, "batch", 4), hour=integers(168, "batch"))
class Recommender(nn.Module):
    def __init__(self):
        super().__init__()
        self.users, self.items, self.crosses = nn.Embedding(37, 6), nn.Embedding(50, 6), nn.Embedding(23, 6)
        self.days, self.head = nn.Embedding(7, 6), nn.Linear(12, 1)

    def forward(self, user, items, hour):
        crossed = self.crosses((user[:, None] * 7 + items) % 23)
        context = self.users(user % 37) + self.days(hour // 24) * (hour % 24 >= 18)[:, None]
        liked = self.items((items // 3).clamp(max=49)) * context[:, None]
        return self.head(torch.cat([liked, crossed], -1))[..., 0].sigmoid()


@takes(features=reals("batch", 4, 6, 6))
class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        self.scores, self.boxes = nn.Conv2d(4, 3, 3, padding=1), nn.Conv2d(4, 4, 3, padding=1)
        self.register_buffer("centres", torch.cartesian_prod(torch.arange(6.0), torch.arange(6.0)) * 8 + 4)

    def forward(self, features):
        logits, labels = self.scores(features).flatten(2).max(1)
        offsets = self.boxes(features).flatten(2).transpose(1, 2)
        centres, halves = self.centres + offsets[..., :2] * 4, offsets[..., 2:].clamp(max=4.135).exp() * 4
        boxes = torch.cat([centres - halves, centres + halves], -1).clamp(0, 48)
        best, order = logits.topk(5)
        scores = best.sigmoid()
        labels = torch.where(scores > 0.7, labels.gather(1, order), -1)
        return boxes.gather(1, order[..., None].expand(-1, -1, 4)), scores, labels


@takes(x=reals("batch", 10))
class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.randn(10) * 0.2)
        self.register_buffer("spread", torch.rand(10) + 0.5)
        self.layers = nn.Sequential(nn.Linear(10, 16), nn.Tanh(), nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 6, False))

    def forward(self, x):
        return self.layers((x - self.mean) / self.spread).argmax(-1)


@takes({"samples": (64, 160, 1200)}, wave=reals("batch", "samples"))
class Audio(nn.Module):
    def __init__(self):
        super().__init__()
        angles = 2 * torch.pi * torch.arange(9)[:, None] * torch.arange(32) / 32
        self.register_buffer("basis", (torch.cat([angles.cos(), angles.sin()]) * torch.hann_window(32))[:, None])
        self.register_buffer("bands", torch.rand(6, 9) ** 3)

    def forward(self, wave):
        spectrum = F.conv1d((wave[:, 1:] - 0.97 * wave[:, :-1])[:, None], self.basis, stride=16, padding=8)
        power = spectrum[:, :9] ** 2 + spectrum[:, 9:] ** 2
        level = (self.bands @ power).clamp(min=1e-5).log10()
        return (torch.maximum(level, level.amax((1, 2), keepdim=True) - 3) + 4) / 4


@takes(numbers=reals("batch", 6), kind=integers(5, "batch"), member=integers(2, "batch", dtype=np.bool_))
class Pricing(nn.Module):
    def __init__(self):
        super().__init__()
        self.kinds, self.body, self.head = nn.Embedding(5, 4), nn.Linear(10, 12), nn.Linear(12, 3)

    def forward(self, numbers, kind, member):
        hidden = F.softplus(self.body(torch.cat([numbers.clamp(-8, 8), self.kinds(kind)], 1)))
        price, risk, demand = self.head(hidden).unbind(1)
        price = (price * 200 + 1000) * torch.where(member, 0.9, 1.0)
        return torch.stack([price, risk.sigmoid()], 1), demand.exp(), risk > 0.25


@takes(x=reals("batch", 3, 6, 6), step=integers(1000, "batch"), guidance=reals())
class Denoiser(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("frequencies", 1000 ** -(torch.arange(4) / 4))
        self.time, self.first, self.last = nn.Linear(8, 16), nn.Conv2d(3, 8, 3, padding=1), nn.Conv2d(8, 6, 1)
        self.norm = nn.GroupNorm(4, 8)

    def forward(self, x, step, guidance):
        angles = step[:, None] * self.frequencies
        scale, shift = self.time(torch.cat([angles.sin(), angles.cos()], 1))[..., None, None].chunk(2, 1)
        plain, guided = self.last(F.silu(self.norm(self.first(x)) * (1 + scale) + shift)).chunk(2, 1)
        return plain + guidance * (guided - plain)


@takes(
    {"length": (1, 5, 40), "documents": (1, 3, 20)},
    tokens=reals("batch", "length", 8),
    mask=padding_mask("batch", "length", example="padded on the right", dtype=np.float32),
    documents=reals("documents", 6),
)
class Retriever(nn.Module):
    def __init__(self):
        super().__init__()
        self.query, self.document = nn.Linear(8, 8), nn.Linear(6, 8)

    def forward(self, tokens, mask, documents):
        pooled = (self.query(tokens).tanh() * mask[..., None]).sum(1) / mask.sum(1, keepdim=True).clamp(min=1e-9)
        query = F.normalize(pooled)
        return query, query @ F.normalize(self.document(documents)).T / 0.07


@takes({"length": (1, 5, 30)}, x=reals("batch", "length", 8))
class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.router, self.experts = nn.Linear(8, 4), nn.Parameter(torch.randn(4, 8, 8) / 3)

    def forward(self, x):
        best, chosen = self.router(x).topk(2)
        weights = x.new_zeros(*x.shape[:2], 4).scatter(2, chosen, best.softmax(-1))
        return x + (torch.einsum("bld,edf->blef", x, self.experts).relu() * weights[..., None]).sum(2)


@takes({"length": (4, 12, 120)}, series=reals("batch", 2, "length"))
class Forecaster(nn.Module):
    def __init__(self):
        super().__init__()
        self.filter, self.gate, self.head = nn.Conv1d(2, 6, 3, dilation=2), nn.Conv1d(2, 6, 2), nn.Conv1d(6, 2, 1)

    def forward(self, series):
        mean, spread = series.mean(2, keepdim=True), (series.var(2, keepdim=True) + 1e-3).sqrt()
        x = (series - mean) / spread
        hidden = self.filter(F.pad(x, (4, 0))).tanh() * self.gate(F.pad(x, (1, 0), mode="replicate")).sigmoid()
        return self.head(hidden).cumsum(2) * spread + mean
