"""A SegFormer with mmsegmentation's keys, epsilons and head, in plain modules. It shares no code with segfast."""

from collections import OrderedDict

import torch
from torch import nn
from torch.nn.functional import interpolate

WIDTHS, HEADS, REDUCTIONS = (8, 16, 40, 32), (1, 2, 5, 8), (8, 4, 2, 1)


def norm(width):
    return nn.LayerNorm(width, eps=1e-6)


def tokens(maps):
    return maps.flatten(2).mT


def conv_module(inputs, outputs):
    return nn.Sequential(
        OrderedDict(conv=nn.Conv2d(inputs, outputs, 1, bias=False), bn=nn.BatchNorm2d(outputs), relu=nn.ReLU())
    )


class Layer(nn.Module):
    def __init__(self, width, heads, reduction):
        super().__init__()
        self.norm1, self.norm2 = norm(width), norm(width)
        self.attn = nn.ModuleDict({"attn": nn.MultiheadAttention(width, heads, batch_first=True)})
        if reduction > 1:
            self.attn.update({"sr": nn.Conv2d(width, width, reduction, reduction), "norm": norm(width)})
        hidden = 4 * width
        depthwise = nn.Conv2d(hidden, hidden, 3, padding=1, groups=hidden)
        layers = nn.Conv2d(width, hidden, 1), depthwise, nn.GELU(), nn.Identity(), nn.Conv2d(hidden, width, 1)
        self.ffn = nn.ModuleDict({"layers": nn.Sequential(*layers)})

    def forward(self, x, size):
        queries = context = self.norm1(x)
        if "sr" in self.attn:
            context = self.attn.norm(tokens(self.attn.sr(queries.mT.unflatten(2, size))))
        x = x + self.attn.attn(queries, context, context)[0]
        return x + tokens(self.ffn.layers(self.norm2(x).mT.unflatten(2, size)))


class PlainMmseg(nn.Module):
    def __init__(self, classes=3, heads=HEADS, channels=12):
        super().__init__()
        stages = nn.ModuleList()
        for inputs, width, count, reduction in zip((3, *WIDTHS), WIDTHS, heads, REDUCTIONS, strict=False):
            projection = nn.Conv2d(inputs, width, 7, 4, 3) if inputs == 3 else nn.Conv2d(inputs, width, 3, 2, 1)
            embed = nn.ModuleDict({"projection": projection, "norm": norm(width)})
            layers = nn.ModuleList(Layer(width, count, reduction) for _ in range(2))
            stages.append(nn.ModuleList([embed, layers, norm(width)]))
        self.backbone = nn.ModuleDict({"layers": stages})
        self.decode_head = nn.ModuleDict(
            {
                "convs": nn.ModuleList(conv_module(width, channels) for width in WIDTHS),
                "fusion_conv": conv_module(4 * channels, channels),
                "conv_seg": nn.Conv2d(channels, classes, 1),
            }
        )

    def forward(self, maps):
        projected = []
        for (embed, layers, last_norm), project in zip(self.backbone.layers, self.decode_head.convs, strict=True):
            maps = embed.projection(maps)
            x, size = embed.norm(tokens(maps)), maps.shape[2:]
            for layer in layers:
                x = layer(x, size)
            maps = last_norm(x).mT.unflatten(2, size)
            projected.append(project(maps))
        stack = torch.cat([interpolate(each, projected[0].shape[2:], mode="bilinear") for each in projected], 1)
        return self.decode_head.conv_seg(self.decode_head.fusion_conv(stack))
