"""The networks on ONNX Runtime. The graph is built from the model's arrays, so no second copy is stored."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from GliomaSegLib.allowance import get_thread_count
from GliomaSegLib.geometry import Array
from GliomaSegLib.libraries import require
from GliomaSegLib.models import Model
from GliomaSegLib.networks.architectures import ARCHITECTURES

onnxruntime = require("onnxruntime")
onnxruntime.disable_telemetry_events()  # for Windows' own event tracing, which ignores ORT_DISABLE_TELEMETRY


class _Graph:
    """A volume is held as a batch of slices, because only ONNX Runtime's 2D convolutions have fast kernels."""

    def __init__(self, model: Model, dimensions: int) -> None:
        self.model, self.dimensions = model, dimensions
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.used = 0

    def node(self, kind: str, *inputs: str | Array, **attributes: Any) -> str:
        names = []
        for value in inputs:
            if not isinstance(value, str):
                self.constants.append(
                    numpy_helper.from_array(
                        value if value.dtype.kind == "i" else value.astype(np.float32), f"constant{len(self.constants)}"
                    )
                )
            names.append(value if isinstance(value, str) else self.constants[-1].name)
        self.nodes.append(helper.make_node(kind, names, [f"value{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def weights(self, width: int, kernel: int, norm: bool) -> tuple[Array, Array]:
        """The next layer's filters and bias, with its batch normalisation folded in."""
        layer = f"layers.{self.used}"
        self.used += 1
        matrix = self.model[f"{layer}.weight"].astype(np.float32)
        if norm:
            scale = self.model[f"{layer}.norm.weight"] / np.sqrt(self.model[f"{layer}.norm.running_var"] + 1e-5)
            matrix *= scale[:, None]
            bias = self.model[f"{layer}.norm.bias"] - scale * self.model[f"{layer}.norm.running_mean"]
        else:
            bias = self.model[f"{layer}.bias"]
        return np.moveaxis(matrix.reshape(width, *[kernel] * self.dimensions, -1), -1, 1), bias

    def conv(self, x: str, width: int, kernel: int, stride: int = 1, *, norm: bool = True, relu: bool = True) -> str:
        filters, bias = self.weights(width, kernel, norm)
        if self.dimensions == 3:
            filters = filters.swapaxes(1, 2).reshape(width, -1, kernel, kernel)
            x = self._stacked(x, kernel, filters.shape[1])
        x = self.node("Conv", x, filters, bias, strides=[stride] * 2, pads=[(kernel - 1) // 2] * 4)
        return self.node("Relu", x) if relu else x

    def _stacked(self, x: str, kernel: int, channels: int) -> str:
        """Each slice with its neighbours as further channels; a kernel of 2 also halves the slices."""
        if kernel == 3:
            padded = self.node("Pad", x, np.array([1, 0, 0, 0, 1, 0, 0, 0]))
            ends = [np.array([[first], [last]]) for first, last in ((0, -2), (1, -1), (2, 1 << 30))]
            return self.node("Concat", *(self.node("Slice", padded, *each) for each in ends), axis=1)
        return self.node("Reshape", x, np.array([-1, channels, 0, 0])) if kernel == 2 else x

    def transposed(self, x: str, width: int) -> str:
        filters, bias = self.weights(width, 2, norm=False)
        return self.node("ConvTranspose", x, filters.swapaxes(0, 1), bias, strides=[2] * self.dimensions)

    def enlarge(self, x: str) -> str:
        scales = np.array([2.0, 1, 2, 2])
        return self.node("Resize", x, "", scales, coordinate_transformation_mode="asymmetric", nearest_mode="floor")

    def pool(self, x: str) -> str:
        return self.node("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])

    def dropout(self, x: str, _rate: float) -> str:
        return x

    def add(self, a: str, b: str) -> str:
        return self.node("Add", a, b)

    def join(self, a: str, b: str) -> str:
        return self.node("Concat", a, b, axis=1)


def onnx_runner(model: Model) -> Callable[[Array], Array]:
    architecture = ARCHITECTURES[model.details["architecture"]]
    graph = _Graph(model, architecture.dimensions)
    output = architecture.build(graph, "input")
    shape = [None, model.details["channels"], None, None]
    ends = [
        helper.make_tensor_value_info(name, TensorProto.FLOAT, size)
        for name, size in (("input", shape), (output, None))
    ]
    body = helper.make_graph(graph.nodes, "network", ends[:1], ends[1:], graph.constants)
    proto = helper.make_model(body, ir_version=9, opset_imports=[helper.make_opsetid("", 19)])
    options = onnxruntime.SessionOptions()
    if (thread_count := get_thread_count()) != os.cpu_count():  # the default is a thread for each of the host's cores
        options.intra_op_num_threads = thread_count
    options.add_session_config_entry("session.force_spinning_stop", "1")  # leave the cores to numpy between passes
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options, providers=["CPUExecutionProvider"])

    def run_slices(batch: Array) -> Array:
        return session.run(None, {"input": np.ascontiguousarray(batch)})[0]

    def run_volumes(batch: Array) -> Array:
        return np.stack([run_slices(volume.swapaxes(0, 1)).swapaxes(0, 1) for volume in batch])

    return run_volumes if architecture.dimensions == 3 else run_slices
