"""Small modules in the styles of torchvision and of a transformer, with faults to switch on.

A comment marks each line that a fault must be traced to.
"""

import linecache
import math
import warnings

import torch
from torch import nn
from torch.nn import functional


class Residual(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.conv1 = nn.Conv2d(channels, channels, 3, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(channels)
        self.conv2 = nn.Conv2d(channels, channels, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(channels)
        self.relu = nn.ReLU(inplace=True)

    def forward(self, x):
        out = self.conv1(x)
        out = self.relu(self.bn1(out))  # fault: batch_norm
        out = self.bn2(self.conv2(out))  # fault: weight
        out += x
        return self.relu(out)


class ResNet(nn.Module):
    def __init__(self, fault=""):
        super().__init__()
        torch.manual_seed(0)
        self.fault = fault
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.MaxPool2d(2))
        self.layer1 = nn.Sequential(Residual(8), Residual(8))
        self.dropout, self.fc = nn.Dropout(0.4), nn.Linear(8, 5)
        for norm in (each for each in self.modules() if isinstance(each, nn.BatchNorm2d)):
            norm.running_mean.normal_()
            norm.running_var.uniform_(0.5, 2)
        self.eval()

    def forward(self, x):
        x = self.layer1(self.stem(x))
        if self.fault == "length":
            x = x.sum((2, 3)) / int(x.shape[2] * x.shape[3])  # fault: length
        else:
            x = functional.adaptive_avg_pool2d(x, 1).flatten(1)
        x = self.dropout(x)  # fault: dropout
        return self.fc(x)


class Attention(nn.Module):
    def __init__(self, fault):
        super().__init__()
        self.fault, self.qkv, self.out = fault, nn.Linear(8, 24), nn.Linear(8, 8)

    def forward(self, x, mask):
        q, k, v = self.qkv(x).chunk(3, -1)
        scores = q @ k.transpose(1, 2) / math.sqrt(8)
        if self.fault == "mask":
            scores = scores + torch.ones([int(x.shape[1])] * 2).triu(1) * -1e4  # fault: mask
        if self.fault == "branch" and x.shape[1] > 6:  # fault: branch
            scores = scores * 3
        if self.fault == "value":
            scores = scores / scores.abs().max().item()  # fault: value
        weights = scores.masked_fill(mask[:, None] == 0, -1e4).softmax(-1)
        return self.out(weights @ v)


class Encoder(nn.Module):
    def __init__(self, fault=""):
        super().__init__()
        torch.manual_seed(0)
        self.fault, self.embed, self.norm = fault, nn.Embedding(20, 8), nn.LayerNorm(8)
        self.layers = nn.ModuleList([Attention(""), Attention(fault)])
        self.eval()

    def forward(self, ids, mask):
        x = self.embed(ids)
        for layer in self.layers:
            x = self.norm(x + layer(x, mask))
        length = int(x.shape[1]) if self.fault == "length" else x.shape[1]  # fault: length
        pooled = x.sum(1) / length
        return {"hidden": x, "heads": (pooled.tanh(), [x[:, 0]])}


class Stock(nn.Module):
    """Torch's own layers, whose insides are one call of a function."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True)
        self.lstm = nn.LSTM(8, 4, batch_first=True)
        self.eval()

    def forward(self, x):
        return self.lstm(self.layer(x))[0]


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.seen = nn.BatchNorm1d(3), []
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.calls += 1
        self.seen.append(torch.rand(1))
        self.last = x.add_(1)
        return self.norm(x)


class Undecided(nn.Module):
    def forward(self, x):
        if x.sum() > 0:  # fault: data
            return x
        return -x


class Unrolled(nn.Module):
    def forward(self, x, decay=0.5):
        state = x[0]
        for step in range(x.shape[0]):  # fault: loop
            state = torch.tanh(state * decay + x[step])
        return state


class Unconvertible(nn.Module):
    def forward(self, x):
        return torch.digamma(x)  # fault: op


def text(length, batch=2):
    ids = torch.randint(20, (batch, length), generator=torch.Generator().manual_seed(length))
    return ids, (torch.arange(length) < length - 1).long().repeat(batch, 1)


def image(size):
    return (torch.randn(2, 3, size, size, generator=torch.Generator().manual_seed(size)),)


TEXT_AXES = {"ids": {0: "batch", 1: "length"}, "mask": {0: "batch", 1: "length"}}
IMAGE_AXES = {"x": {2: "height", 3: "width"}}


def export(module, inputs, path, axes=None, dynamo=False, **options):
    """As a user would, with either exporter. Modes stay as they are."""
    if dynamo:
        options |= {"dynamic_shapes": axes, "verbose": False}
    else:
        options |= {"dynamic_axes": axes, "input_names": list(axes or ())}
        options |= {"training": torch.onnx.TrainingMode.PRESERVE}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module, tuple(inputs), path, dynamo=dynamo, **options)
    return path


def mark_at(location):
    return linecache.getline(location.file, location.line).partition("# fault: ")[2].strip()
