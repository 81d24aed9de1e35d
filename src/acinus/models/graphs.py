"""A builder of ONNX graphs, for the models that are not exported from PyTorch."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from acinus.geometry import Array

ONNX_OPSET_VERSION = 17
ONNX_IR_VERSION = 8


class OnnxGraphBuilder:
    """Appends nodes to an ONNX graph. Tensors are referred to by name."""

    def __init__(self, model: onnx.ModelProto | None = None) -> None:
        """Extend `model` in place, or start an empty model if it is None."""
        if model is None:
            model = helper.make_model(
                helper.make_graph([], "acinus", [], []),
                ir_version=ONNX_IR_VERSION,
                opset_imports=[helper.make_opsetid("", ONNX_OPSET_VERSION)],
            )
        self.model = model
        self._name_count = 0

    @property
    def opset_version(self) -> int:
        """The version of the standard operator set, or 0 if the model does not import it."""
        versions = [opset.version for opset in self.model.opset_import if opset.domain in ("", "ai.onnx")]
        return max(versions, default=0)

    def add_input(self, name: str, dtype: type, shape: Sequence[int | str]) -> str:
        """Add a graph input, and return its name. A string in `shape` names a dynamic dimension."""
        element_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.model.graph.input.append(helper.make_tensor_value_info(name, element_type, shape))
        return name

    def add_node(
        self, operator: str, *inputs: str | Array, output: str | None = None, **attributes: Any
    ) -> str:
        """Add a node, and return the name of its output.

        Args:
            operator: The ONNX operator type.
            *inputs: Tensor names, or arrays to add as constants.
            output: The name of the output. By default a unique one is generated.
            **attributes: The operator's attributes.
        """
        input_names = [value if isinstance(value, str) else self._add_constant(value) for value in inputs]
        output = output or self._generate_name()
        self.model.graph.node.append(helper.make_node(operator, input_names, [output], **attributes))
        return output

    def set_output(self, name: str) -> None:
        """Make the float32 tensor `name` the graph's only output."""
        del self.model.graph.output[:]
        self.model.graph.output.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None))

    def serialize_model(self, output: str) -> bytes:
        """Make the float32 tensor `output` the graph's only output, and return the serialized model."""
        self.set_output(output)
        return bytes(self.model.SerializeToString())

    def _add_constant(self, value: Array) -> str:
        # A Constant node, because the oldest IR versions require every initializer to be a graph input too.
        return self.add_node("Constant", value=numpy_helper.from_array(value))

    def _generate_name(self) -> str:
        self._name_count += 1
        return f"acinus/{len(self.model.graph.node)}/{self._name_count}"
