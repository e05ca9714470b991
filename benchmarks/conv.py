"""Convolutions against cuDNN, which picks the fastest of its engines for each. All is bf16 and channels-last."""

from functools import partial
from random import Random
from typing import NamedTuple

import torch
from torch.nn.functional import conv2d

import warpsmith as ws

from .case import Case, normal

torch.backends.cudnn.benchmark = True


class Layer(NamedTuple):
    batch: int
    channels: int
    side: int
    features: int
    taps: int
    stride: int
    groups: int = 1

    def __str__(self):
        image = f"{self.batch} x {self.channels} x {self.side}²"
        return f"{image} to {self.features}, {self.taps} x {self.taps}, stride {self.stride}"

    @property
    def steps(self):
        """Stride, padding, dilation and groups."""
        return (self.stride,) * 2, (self.taps // 2,) * 2, (1, 1), self.groups

    @property
    def shapes(self):
        """Of the input, the filter and the output."""
        side = (self.side - 1) // self.stride + 1
        weight = self.features, self.channels // self.groups, self.taps, self.taps
        return (self.batch, self.channels, self.side, self.side), weight, (self.batch, self.features, side, side)

    @property
    def flops(self):
        _, (_, channels, *_), output = self.shapes
        return 2 * torch.Size(output).numel() * channels * self.taps**2

    def arrays(self):
        return tuple(normal(n, h, w, c).permute(0, 3, 1, 2) for n, c, h, w in self.shapes)

    def peer_gradient(self, which, x, weight, y):
        wanted = [i == which for i in range(3)]
        *steps, groups = self.steps
        return torch.ops.aten.convolution_backward(y, x, weight, None, *steps, False, (0, 0), groups, wanted)[which]


def forward(layer):
    return Case(
        str(layer),
        layer.flops,
        lambda: layer.arrays()[:2],
        ours=lambda x, weight: ws.conv2d(x, weight, None, *layer.steps),
        peer=lambda x, weight: conv2d(x, weight, None, *layer.steps),
    )


def dgrad(layer):
    def ours(x, weight, y):
        return ws.conv_dgrad(x.shape, weight, y, *layer.steps)

    return Case(str(layer), layer.flops, layer.arrays, ours, peer=partial(layer.peer_gradient, 0))


def wgrad(layer):
    def ours(x, weight, y):
        return ws.conv_wgrad(x, weight.shape, y, *layer.steps)

    return Case(str(layer), layer.flops, layer.arrays, ours, peer=partial(layer.peer_gradient, 1))


def bias_relu(layer):
    """The peer is PyTorch's eager form."""
    return Case(
        str(layer),
        layer.flops,
        lambda: (*layer.arrays()[:2], normal(layer.features)),
        ours=lambda x, weight, bias: ws.conv2d(x, weight, bias, *layer.steps, activation="relu"),
        peer=lambda x, weight, bias: conv2d(x, weight, bias, *layer.steps).relu_(),
    )


def random_convolutions(count):
    """Of 5 to 150 GFLOP, as in classifiers, detectors and U-Nets."""
    random, layers = Random(), []
    while len(layers) < count:
        channels = random.choice([32, 64, 64, 96, 128, 128, 192, 256, 320, 512, 640, 1024])
        features = random.choice([channels, channels, channels * 2, max(channels // 2, 32)])
        batch, side = (
            random.choice([1, 2, 4, 8, 16, 32, 64, 256]),
            random.choice([7, 8, 14, 20, 28, 32, 40, 64, 80, 112, 128, 256]),
        )
        layer = Layer(batch, channels, side, features, *random.choice([*[(3, 1)] * 5, (3, 2), (3, 2), (5, 1)]))
        layers += [layer] * (5e9 < layer.flops < 150e9 and batch * channels * side**2 < 2**27)
    return layers


FIRST_LAYER = Layer(128, 3, 224, 64, 7, 2)
DENSE = [
    Layer(128, 64, 56, 64, 3, 1),
    Layer(128, 256, 14, 256, 3, 1),
    Layer(128, 128, 56, 128, 3, 2),
    Layer(128, 256, 56, 64, 1, 1),
    FIRST_LAYER,
    Layer(8, 512, 64, 512, 3, 1),
]
DEPTHWISE = [
    Layer(128, channels, side, channels, 3, stride, channels)
    for channels, side, stride in ((32, 112, 1), (96, 112, 2), (144, 56, 1), (192, 28, 1), (576, 14, 1), (960, 7, 1))
]
"""MobileNetV2's."""

SUITES = {
    "conv": [*map(forward, DENSE)],
    "conv-dgrad": [*map(dgrad, DENSE)],
    "conv-wgrad": [*map(wgrad, DENSE)],
    "conv-bias-relu": [*map(bias_relu, DENSE)],
    "depthwise": [*map(forward, DEPTHWISE)],
    "depthwise-dgrad": [*map(dgrad, DEPTHWISE)],
    "depthwise-wgrad": [*map(wgrad, DEPTHWISE)],
}
