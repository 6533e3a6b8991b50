"""A BERT encoder on onnxruntime, built straight from its makers' safetensors file, with no torch.

The graph is written in ONNX's format by the few functions at the end of this file. The `onnx` package could do that,
but importing it takes ten times as long as all the rest of loading a model.
"""

import struct
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime  # type: ignore[import-untyped]
import orjson
from numpy.typing import NDArray

Floats = NDArray[np.float32]

_INPUT = "embedded"
_FUSED = "com.microsoft"
"""The domain of onnxruntime's own operators, each of which does the work of several standard ones."""


class Bert:
    """The network alone, from token ids to token vectors. A call uses one thread, and threads may share the object."""

    def __init__(self, config_file: Path, weights_file: Path, int8: bool) -> None:
        weights = _mapped_tensors(weights_file)
        # The table of words stays on disk, and only the rows in use are read. It is most of a multilingual model.
        # It has a mapping of its own, so that the rest of the file leaves memory once the graph is built.
        self._words = _mapped_tensors(weights_file)["embeddings.word_embeddings.weight"]
        positions, types = (weights[f"embeddings.{table}_embeddings.weight"] for table in ("position", "token_type"))
        self._positions = positions + types[0]
        self.width: int = self._words.shape[1]

        self._session = _session(_Graph(orjson.loads(config_file.read_bytes()), weights, int8).serialize())

    def run(self, ids: NDArray[np.intp]) -> Floats:
        """Turn ids of shape (texts, tokens), with no padding, into vectors of shape (texts, tokens, width)."""
        return self._session.run(None, {_INPUT: self._words[ids] + self._positions[: ids.shape[1]]})[0]


def byte_products(rows: NDArray[np.uint8], others: NDArray[np.int8], zero: int) -> NDArray[np.int32]:
    """Multiply each of `rows`, less `zero`, with each of `others`, on one thread. numpy is slow with integers."""
    return _byte_multiplier(zero).run(None, {"rows": rows, "columns": others.T})[0]


@cache
def _byte_multiplier(zero: int) -> onnxruntime.InferenceSession:
    multiply = _node("MatMulInteger", ["rows", "columns", "zero"], ["products"], "", {})
    parts = [_initializer("zero", np.array(zero, np.uint8)), multiply]
    return _session(_model(parts, {"rows": "uint8", "columns": "int8"}, {"products": "int32"}))


def _session(model: bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    # The optimiser would fuse each sum with the norm after it, into an operator that is several times slower.
    return onnxruntime.InferenceSession(
        model, options, providers=["CPUExecutionProvider"], disabled_optimizers=["SkipLayerNormFusion"]
    )


class _Graph:
    """BERT's layers as ONNX nodes. Each method adds some nodes, and returns the name of their output."""

    def __init__(self, config: Mapping[str, Any], weights: Mapping[str, Floats], int8: bool) -> None:
        self._config, self._weights, self._int8 = config, weights, int8
        self._parts: list[bytes] = []

    def serialize(self) -> bytes:
        states = self._norm(_INPUT, "embeddings")
        for number in range(self._config["num_hidden_layers"]):
            states = self._layer(states, f"encoder.layer.{number}")
        return _model(self._parts, {_INPUT: "float32"}, {states: "float32"})

    def _layer(self, states: str, layer: str) -> str:
        attended = self._attention(states, f"{layer}.attention.self")
        states = self._project_and_add(attended, states, f"{layer}.attention.output")
        matrix, bias = self._dense(f"{layer}.intermediate.dense")
        widened = self._node("BiasGelu", self._multiply(states, matrix), bias, domain=_FUSED)
        return self._project_and_add(widened, states, f"{layer}.output")

    def _attention(self, states: str, block: str) -> str:
        matrices, biases = zip(*(self._dense(f"{block}.{part}") for part in ("query", "key", "value")), strict=True)
        matrix, bias, heads = np.hstack(matrices), np.hstack(biases), self._config["num_attention_heads"]
        if not self._int8:
            return self._node("Attention", states, matrix, bias, num_heads=heads, domain=_FUSED)
        levels, scale, zero = (f"{block}.{part}" for part in ("levels", "scale", "zero"))
        self._parts.append(_node("DynamicQuantizeLinear", [states], [levels, scale, zero], "", {}))
        weights, weight_scales = _quantize(matrix)
        no_mask = ""
        return self._node(
            "QAttention", levels, weights, bias, scale, weight_scales, no_mask, zero, num_heads=heads, domain=_FUSED
        )

    def _project_and_add(self, states: str, residual: str, block: str) -> str:
        matrix, bias = self._dense(f"{block}.dense")
        projected = self._node("Add", self._multiply(states, matrix), bias)
        return self._norm(self._node("Add", projected, residual), block)

    def _multiply(self, states: str, matrix: Floats) -> str:
        if self._int8:
            return self._node("DynamicQuantizeMatMul", states, *_quantize(matrix), domain=_FUSED)
        return self._node("MatMul", states, matrix)

    def _norm(self, states: str, block: str) -> str:
        scale, bias = (self._weights[f"{block}.LayerNorm.{part}"] for part in ("weight", "bias"))
        return self._node("LayerNormalization", states, scale, bias, epsilon=self._config["layer_norm_eps"])

    def _dense(self, name: str) -> tuple[Floats, Floats]:
        return self._weights[f"{name}.weight"].T, self._weights[f"{name}.bias"]

    def _node(self, operator: str, *inputs: str | np.ndarray, domain: str = "", **attributes: float) -> str:
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        output = f"node{len(self._parts)}"
        self._parts.append(_node(operator, names, [output], domain, attributes))
        return output

    def _constant(self, array: np.ndarray) -> str:
        name = f"constant{len(self._parts)}"
        self._parts.append(_initializer(name, array))
        return name


def _quantize(matrix: Floats) -> tuple[NDArray[np.int8], Floats]:
    """Round each column to int8 on a scale of its own, and return the matrix and the scales.

    Only half of int8's range is used. With all of it, sums overflow on x86 processors that lack VNNI instructions.
    """
    scales = np.abs(matrix).max(axis=0).clip(1e-12) / 63
    return np.rint(matrix / scales).astype(np.int8), scales


def _mapped_tensors(path: Path) -> dict[str, Floats]:
    """Map a safetensors file into memory, which its own library does only for torch.

    The file is the length of a JSON header in 8 bytes, the header, and the tensors at the offsets that it gives.
    """
    content = np.asarray(np.memmap(path, mode="r"))
    start = 8 + int.from_bytes(content[:8].tobytes(), "little")
    return {
        name: content[start:][slice(*entry["data_offsets"])].view("<f4").reshape(entry["shape"])
        for name, entry in orjson.loads(content[8:start].tobytes()).items()
        if entry.get("dtype") == "F32"
    }


# ONNX's messages as protocol buffers. The numbers of the fields are those of onnx.proto.

_ELEMENT_TYPES = {"float32": 1, "uint8": 2, "int8": 3, "int32": 6}
_FLOAT_ATTRIBUTE, _INT_ATTRIBUTE = 1, 2


def _model(graph_parts: list[bytes], inputs: Mapping[str, str], outputs: Mapping[str, str]) -> bytes:
    """`inputs` and `outputs` give each one's type by its name."""
    ends = b"".join(
        _field(number, _field(1, name) + _field(2, _field(1, _field(1, _ELEMENT_TYPES[element]))))
        for number, named in ((11, inputs), (12, outputs))
        for name, element in named.items()
    )
    ir_version = _field(1, 8)
    opsets = _field(8, _field(1, "") + _field(2, 17)) + _field(8, _field(1, _FUSED) + _field(2, 1))
    return ir_version + opsets + _field(7, b"".join([*graph_parts, _field(2, "bert"), ends]))


def _node(operator: str, inputs: list[str], outputs: list[str], domain: str, attributes: Mapping[str, float]) -> bytes:
    fields = [_field(1, name) for name in inputs] + [_field(2, name) for name in outputs]
    for name, value in attributes.items():
        number, kind = (3, _INT_ATTRIBUTE) if isinstance(value, int) else (2, _FLOAT_ATTRIBUTE)
        fields.append(_field(5, _field(1, name) + _field(number, value) + _field(20, kind)))
    return _field(1, b"".join([*fields, _field(4, operator), _field(7, domain)]))


def _initializer(name: str, array: np.ndarray) -> bytes:
    shape = b"".join(_field(1, size) for size in array.shape)
    return _field(5, shape + _field(2, _ELEMENT_TYPES[array.dtype.name]) + _field(8, name) + _field(9, array.tobytes()))


def _field(number: int, value: float | str | bytes) -> bytes:
    """Encode one field. Its key is its number, then three bits for how the value is written: 0, 5 or 2."""
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    if isinstance(value, float):
        return _varint(number << 3 | 5) + struct.pack("<f", value)
    content = value.encode() if isinstance(value, str) else value
    return _varint(number << 3 | 2) + _varint(len(content)) + content


def _varint(number: int) -> bytes:
    """Encode a number in seven bits a byte, lowest first. A byte's top bit says that another follows."""
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)
