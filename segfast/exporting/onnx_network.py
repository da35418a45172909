"""The network at inference, written straight from its weights as ONNX operators.

Tracing takes far longer, and cannot fold what is constant: each BatchNorm, the attention scale, and the head's linear
maps. Maps are (batch, channels, height, width), for convolutions; pixels are (batch, height, width, channels).
"""

import onnx
import torch
from torch import Tensor

from ..models.config import MitConfig, ModelConfig
from ..models.heads import DILATIONS
from ..models.weights.pretrained import Weights
from .onnx_graph import Graph, Value

BATCH_NORM_EPS = 1e-5


class Network(Graph):
    def __init__(self, proto: onnx.GraphProto, config: ModelConfig, weights: Weights) -> None:
        super().__init__(proto)
        assert isinstance(config.encoder, MitConfig)
        self.config, self.encoder, self.weights = config, config.encoder, weights

    def build(self) -> None:
        maps, features = "images", []
        if self.config.takes_depth:  # the batch is [rgb; depth]
            mean, std = (torch.tensor(values).view(3, 1, 1) for values in (self.config.mean, self.config.std))
            depth = self.op("Sub", self.op("Mul", "depth", 255 / std), mean / std)
            maps = self.op("Concat", maps, depth, axis=0)
        for stage in range(len(self.encoder.depths)):
            maps = self.stage(maps, stage)
            features.append(maps)
        if self.config.takes_depth:  # the last block has already left depth behind
            features[:-1] = map(self.colour, features[:-1])
        self.op("Conv", self.head(features), *self.affine("head.classifier"), output="logits")

    # The encoder

    def stage(self, maps: Value, stage: int) -> Value:
        name, depth = f"encoder.stages.{stage}", self.encoder.depths[stage]
        maps = self.conv(maps, *self.affine(f"{name}.embed.conv"), stride=2 if stage else 4)
        x = self.norm(self.pixels(maps), f"{name}.embed.norm", self.encoder.conv_norm_eps)
        padding = self.padding_to(maps, self.encoder.reductions[stage])
        for index in range(depth):
            block, is_last = f"{name}.blocks.{index}", (stage + 1, index + 1) == (len(self.encoder.depths), depth)
            normed = self.norm(x, f"{block}.attention_norm", self.encoder.norm_eps)
            keys, values = self.keys_and_values(normed, f"{block}.attention", padding)
            if self.config.takes_depth and is_last:
                x, normed, keys, values = map(self.colour, (x, normed, keys, values))
            x = self.op("Add", x, self.attend(normed, keys, values, f"{block}.attention", self.encoder.heads[stage]))
            x = self.op("Add", x, self.ffn(self.norm(x, f"{block}.ffn_norm", self.encoder.norm_eps), f"{block}.ffn"))
        return self.maps(self.norm(x, f"{name}.norm", self.encoder.norm_eps))

    def padding_to(self, maps: Value, side: int) -> Value | None:
        """Pad's argument that gives an image under 29 pixels its one key. None where nothing is reduced."""
        if side == 1:
            return None
        missing = self.op("Max", self.op("Sub", [side, side], self.op("Shape", maps, start=2)), [0, 0])
        return self.op("Concat", [0] * 6, missing, axis=0)

    def keys_and_values(self, x: Value, name: str, padding: Value | None) -> tuple[Value, Value]:
        if padding:
            weight, bias = self.affine(f"{name}.reduce.conv")
            reduced = self.op("Conv", self.op("Pad", self.maps(x), padding), weight, bias, strides=weight.shape[2:])
            x = self.norm(self.pixels(reduced), f"{name}.reduce.norm", self.encoder.conv_norm_eps)
        swapped = self.swap_streams(x) if self.config.takes_depth else x
        keys, values = zip(*(tensor.chunk(2) for tensor in self.affine(f"{name}.kv")), strict=True)
        return self.linear(swapped, *keys), self.linear(swapped if self.config.fusion == "cross" else x, *values)

    def attend(self, x: Value, keys: Value, values: Value, name: str, heads: int) -> Value:
        weight, bias = self.affine(f"{name}.q")
        dim = len(weight) // heads

        def by_head(pixels: Value, order: tuple[int, ...] = (0, 2, 1, 3)) -> Value:
            return self.op("Transpose", self.op("Reshape", pixels, [0, -1, heads, dim]), perm=order)

        queries = self.linear(x, weight * dim**-0.5, bias * dim**-0.5)
        scores = self.op("MatMul", by_head(queries), by_head(keys, (0, 2, 3, 1)))
        attended = self.op("MatMul", self.op("Softmax", scores, axis=-1), by_head(values))
        merged = self.op("Reshape", self.op("Transpose", attended, perm=(0, 2, 1, 3)), self.op("Shape", x))
        return self.linear(merged, *self.affine(f"{name}.out"))

    def ffn(self, x: Value, name: str) -> Value:
        """All convolutions, so that only the narrow tensors at its two ends are transposed."""
        weight, bias = self.affine(f"{name}.depthwise")
        hidden = self.conv(self.conv(self.maps(x), *self.affine(f"{name}.expand")), weight, bias, groups=len(weight))
        # GELU, in the order of operators that runtimes recognise and fuse.
        gate = self.op("Add", self.op("Erf", self.op("Div", hidden, 2**0.5)), 1.0)
        hidden = self.op("Mul", self.op("Mul", hidden, gate), 0.5)
        return self.pixels(self.conv(hidden, *self.affine(f"{name}.contract")))

    def colour(self, streams: Value) -> Value:
        return self.op("Slice", streams, [0], self.op("Shape", "images", end=1), [0])

    def swap_streams(self, streams: Value) -> Value:
        depth = self.op("Slice", streams, self.op("Shape", "images", end=1), self.op("Shape", streams, end=1), [0])
        return self.op("Concat", depth, self.colour(streams), axis=0)

    # The heads

    def head(self, features: list[Value]) -> Value:
        if self.config.head == "mmseg":  # a ReLU follows each projection, so only the fusion moves before the resizing
            projected = [self.conv_norm_relu(maps, f"head.project.{stage}") for stage, maps in enumerate(features)]
            weight, bias = self.with_norm("head.fuse")
            return self.mixed(projected, list(weight.chunk(len(features), 1)), bias)
        if self.config.head == "segformer":
            return self.folded(features, "head.fuse")

        projected = [self.conv(maps, *self.affine(f"head.project.{stage}")) for stage, maps in enumerate(features)]
        stack = self.op("Concat", *self.at_stride_4(projected), axis=1)
        branches = [self.folded(features, "head.direct")]
        for index, dilation in enumerate(DILATIONS):
            spread = self.conv_norm_relu(stack, f"head.depthwise.{index}", dilation, 4 * self.config.head_width)
            branches.append(self.conv_norm_relu(spread, f"head.pointwise.{index}"))
        return self.conv_norm_relu(self.op("Concat", *branches, axis=1), "head.fuse")

    def folded(self, features: list[Value], name: str) -> Value:
        """A 1×1 layer on the stack of resized projections, as one linear map a stage, at that stage's own size."""
        weight, bias = self.with_norm(name)
        mixers = []
        for stage, mixer in enumerate(weight.flatten(1).chunk(len(features), 1)):
            projection, offset = self.affine(f"head.project.{stage}")
            mixers.append(mixer @ projection)
            bias = bias + mixer @ offset
        return self.mixed(features, mixers, bias)

    def mixed(self, features: list[Value], mixers: list[Tensor], bias: Tensor) -> Value:
        parts = [self.conv(maps, mixer, bias / len(features)) for maps, mixer in zip(features, mixers, strict=True)]
        total, *others = self.at_stride_4(parts)
        for part in others:
            total = self.op("Add", total, part)
        return self.op("Relu", total)

    def at_stride_4(self, features: list[Value]) -> list[Value]:
        finest, *coarser = features
        shape = self.op("Shape", finest)
        bilinear = {"mode": "linear", "coordinate_transformation_mode": "half_pixel"}
        return [finest, *(self.op("Resize", maps, "", "", shape, **bilinear) for maps in coarser)]

    def conv_norm_relu(self, maps: Value, name: str, dilation: int = 1, groups: int = 1) -> Value:
        return self.op("Relu", self.conv(maps, *self.with_norm(name), dilation=dilation, groups=groups))

    def with_norm(self, name: str) -> tuple[Tensor, Tensor]:
        """A convolution's weight and bias, with the BatchNorm after it folded in."""
        gain, shift = self.affine(f"{name}.norm")
        scale = gain * (self.weights[f"{name}.norm.running_var"] + BATCH_NORM_EPS).rsqrt()
        weight = self.weights[f"{name}.conv.weight"] * scale.view(-1, 1, 1, 1)
        return weight, shift - scale * self.weights[f"{name}.norm.running_mean"]

    # Layers

    def affine(self, name: str) -> tuple[Tensor, Tensor]:
        return self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]

    def linear(self, pixels: Value, weight: Tensor, bias: Tensor) -> Value:
        return self.op("Add", self.op("MatMul", pixels, weight.T), bias)

    def conv(
        self, maps: Value, weight: Tensor, bias: Tensor, stride: int = 1, dilation: int = 1, groups: int = 1
    ) -> Value:
        """Padded by half its kernel. A matrix is a 1×1 kernel."""
        weight = weight[..., None, None] if weight.ndim == 2 else weight
        pads = [dilation * (weight.shape[-1] // 2)] * 4
        return self.op(
            "Conv", maps, weight, bias, strides=[stride] * 2, dilations=[dilation] * 2, pads=pads, group=groups
        )

    def norm(self, pixels: Value, name: str, eps: float) -> Value:
        return self.op("LayerNormalization", pixels, *self.affine(name), axis=-1, epsilon=eps)

    def pixels(self, maps: Value) -> Value:
        return self.op("Transpose", maps, perm=(0, 2, 3, 1))

    def maps(self, pixels: Value) -> Value:
        return self.op("Transpose", pixels, perm=(0, 3, 1, 2))
