"""Two ways to quantise an ONNX model to 8 bits: its weights alone, or its arithmetic too."""

import logging
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnxruntime.quantization import quantize_dynamic
from onnxruntime.quantization.quant_utils import quantize_data
from torch import Tensor

from .runtime import Session

LEAST_WEIGHTS = 2048  # a smaller tensor would save next to nothing
MAX_RANGE = 60  # of a layer's input, in standard deviations. A few huge values would leave the rest too few levels.


def weights_only(original: bytes) -> bytes:
    """Each output channel has its own scale. A runtime turns the weights back into floats once, as it loads them."""
    model = onnx.load_from_string(original)
    graph, to_floats = model.graph, []
    by_columns = {node.input[1] for node in graph.node if node.op_type == "MatMul"}
    for tensor in list(graph.initializer):
        name, values = tensor.name, numpy_helper.to_array(tensor)
        if values.dtype != np.float32 or values.ndim not in (2, 4) or values.size < LEAST_WEIGHTS:
            continue
        axis = values.ndim - 1 if name in by_columns else 0
        channels = np.split(values, values.shape[axis], axis)
        quantised = [quantize_data(channel, onnx.TensorProto.INT8, symmetric=True) for channel in channels]
        _, scales, levels = zip(*quantised, strict=True)
        tensor.CopyFrom(numpy_helper.from_array(np.concatenate(levels, axis), f"{name}_int8"))
        scale = np.expand_dims(np.array(scales, np.float32), [other for other in range(values.ndim) if other != axis])
        graph.initializer.append(numpy_helper.from_array(scale, f"{name}_scale"))
        # onnxruntime would run a DequantizeLinear again for every batch.
        to_floats.append(helper.make_node("Cast", [tensor.name], [f"{name}_levels"], to=onnx.TensorProto.FLOAT))
        to_floats.append(helper.make_node("Mul", [f"{name}_levels", f"{name}_scale"], [name]))
    for node in reversed(to_floats):
        graph.node.insert(0, node)
    return model.SerializeToString()


def with_activations(original: bytes, images: Tensor) -> bytes | None:
    """A transformer's matrix products in integers, with each batch's own ranges. None if the model has none.

    Convolutions are left alone, because in integers they are seldom faster, and can change many labels.
    """
    model = onnx.load_from_string(original)
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    weights = {tensor.name for tensor in model.graph.initializer}
    products = [node for node in model.graph.node if node.op_type == "MatMul" and node.input[1] in weights]
    if not (names := without_outliers(original, products, images)):
        return None
    model.graph.ClearField("value_info")  # the quantiser transposes the head's weights, and not their shape
    logging.getLogger().setLevel(logging.ERROR)  # it gives its advice to the root logger
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        # With all 8 bits in the weights, the sums overflow on a CPU that has AVX2 and no VNNI.
        quantize_dynamic(model, path, ["MatMul"], per_channel=True, reduce_range=True, nodes_to_quantize=names)
        quantised = onnx.load(path)
    helper.set_model_props(quantised, metadata)  # without the quantiser's own keys
    return weights_only(quantised.SerializeToString())


def without_outliers(original: bytes, layers: list[onnx.NodeProto], images: Tensor) -> list[str]:
    """The names of the layers whose inputs suit 8 bits."""
    probe = onnx.load_from_string(original)
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in {layer.input[0] for layer in layers})
    values = Session(probe.SerializeToString()).run(images[-8:])
    return [layer.name for layer in layers if np.ptp(x := values[layer.input[0]]) < MAX_RANGE * x.std()]
