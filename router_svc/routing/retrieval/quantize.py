"""Builds an int8 ONNX graph from the published weights of a BERT-like encoder, without torch."""

import json
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  # Registers the bfloat16 dtype with numpy.
import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import load_file

ARCHITECTURES = ("bert", "roberta", "xlm-roberta")

_OPSET = 20
_IR_VERSION = 9
_ROW_BATCH_SIZE = 4096
# x86 processors that lack VNNI add two products in 16 bits, which larger weights could overflow.
_MAX_MATMUL_WEIGHT = 64


def _quantize_rows(
    matrix: NDArray[Any], max_magnitude: int
) -> tuple[NDArray[np.int8], NDArray[np.float32]]:
    """Return `matrix` as int8 values within ±`max_magnitude`, and the scale of each row."""
    values = np.empty(matrix.shape, np.int8)
    scales = np.empty(len(matrix), np.float32)
    for start in range(0, len(matrix), _ROW_BATCH_SIZE):
        batch = slice(start, start + _ROW_BATCH_SIZE)
        rows = matrix[batch].astype(np.float32)
        scales[batch] = np.maximum(np.abs(rows).max(axis=1), 1e-12) / max_magnitude
        values[batch] = np.rint(rows / scales[batch, None])
    return values, scales


class _GraphBuilder:
    """Builds a graph for a single text of shape [tokens, dimension], without padding or a mask."""

    def __init__(self, weights: dict[str, NDArray[Any]], config: dict[str, Any]) -> None:
        self.weights = weights
        self.config = config
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def add_node(self, op_type: str, *inputs: str | NDArray[Any], **attributes: Any) -> str:
        input_names = [
            node_input if isinstance(node_input, str) else self._add_constant(node_input)
            for node_input in inputs
        ]
        output_name = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, input_names, [output_name], **attributes))
        return output_name

    def _add_constant(self, value: NDArray[Any]) -> str:
        self.constants.append(numpy_helper.from_array(value, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def get_float_weights(self, name: str) -> NDArray[np.float32]:
        return self.weights[name].astype(np.float32)

    def add_linear(self, hidden_states: str, name: str) -> str:
        values, scales = _quantize_rows(self.weights[f"{name}.weight"], _MAX_MATMUL_WEIGHT)
        bias = self.get_float_weights(f"{name}.bias")
        return self.add_node(
            "DynamicQuantizeMatMul",
            hidden_states,
            values.T,
            scales,
            "",
            bias,
            domain="com.microsoft",
        )

    def add_layer_norm(self, hidden_states: str, name: str) -> str:
        scale = self.get_float_weights(f"{name}.LayerNorm.weight")
        bias = self.get_float_weights(f"{name}.LayerNorm.bias")
        return self.add_node(
            "LayerNormalization", hidden_states, scale, bias, epsilon=self.config["layer_norm_eps"]
        )

    def add_embeddings(self, token_ids: str) -> str:
        values, scales = _quantize_rows(self.weights["embeddings.word_embeddings.weight"], 127)
        word_embeddings = self.add_node(
            "Cast", self.add_node("Gather", values, token_ids), to=TensorProto.FLOAT
        )
        word_embeddings = self.add_node(
            "Mul", word_embeddings, self.add_node("Gather", scales[:, None], token_ids)
        )
        # RoBERTa counts positions from just after its padding token.
        position_offset = (
            0 if self.config["model_type"] == "bert" else self.config["pad_token_id"] + 1
        )
        position_table = self.get_float_weights("embeddings.position_embeddings.weight")[
            position_offset:
        ]
        position_table += self.get_float_weights("embeddings.token_type_embeddings.weight")[0]
        positions = self.add_node(
            "Slice", position_table, np.array([0]), self.add_node("Shape", token_ids)
        )
        return self.add_layer_norm(self.add_node("Add", word_embeddings, positions), "embeddings")

    def add_attention(self, hidden_states: str, name: str) -> str:
        hidden_size = self.config["hidden_size"]
        head_count = self.config["num_attention_heads"]

        def add_head_projection(projection: str, permutation: list[int]) -> str:
            shape = np.array([-1, head_count, hidden_size // head_count])
            reshaped = self.add_node(
                "Reshape", self.add_linear(hidden_states, f"{name}.self.{projection}"), shape
            )
            return self.add_node("Transpose", reshaped, perm=permutation)

        scores = self.add_node(
            "MatMul", add_head_projection("query", [1, 0, 2]), add_head_projection("key", [1, 2, 0])
        )
        scores = self.add_node(
            "Mul", scores, np.array((hidden_size // head_count) ** -0.5, np.float32)
        )
        attended = self.add_node(
            "MatMul", self.add_node("Softmax", scores), add_head_projection("value", [1, 0, 2])
        )
        return self.add_node(
            "Reshape",
            self.add_node("Transpose", attended, perm=[1, 0, 2]),
            np.array([-1, hidden_size]),
        )

    def add_encoder_layer(self, hidden_states: str, name: str) -> str:
        hidden_states = self.add_residual(
            hidden_states,
            self.add_attention(hidden_states, f"{name}.attention"),
            f"{name}.attention.output",
        )
        intermediate = self.add_node(
            "Gelu", self.add_linear(hidden_states, f"{name}.intermediate.dense")
        )
        return self.add_residual(hidden_states, intermediate, f"{name}.output")

    def add_residual(self, hidden_states: str, update: str, name: str) -> str:
        return self.add_layer_norm(
            self.add_node("Add", hidden_states, self.add_linear(update, f"{name}.dense")), name
        )


def build_graph(weights_path: Path, config_path: Path, output_path: Path) -> None:
    """Write the quantized ONNX graph to `output_path`.

    Like an exported graph, it takes one row of token ids and returns their hidden states. A second
    output has the middle layer's states, which predict a token's role better than the last layer's.
    """
    config = json.loads(config_path.read_bytes())
    model_type = config.get("model_type")
    activation = config.get("hidden_act")
    if model_type not in ARCHITECTURES or activation != "gelu":
        raise ValueError(
            f"cannot convert model_type {model_type} with hidden_act {activation};"
            " export the model to model.onnx first"
        )
    graph = _GraphBuilder(load_file(weights_path), config)
    hidden_states = graph.add_embeddings(graph.add_node("Squeeze", "input_ids", np.array([0])))
    layers = []
    for layer_index in range(config["num_hidden_layers"]):
        hidden_states = graph.add_encoder_layer(hidden_states, f"encoder.layer.{layer_index}")
        layers.append(hidden_states)
    middle_layer = layers[(len(layers) - 1) // 2]
    outputs = [
        graph.add_node("Unsqueeze", layer_output, np.array([0]))
        for layer_output in (hidden_states, middle_layer)
    ]
    model = helper.make_model(
        helper.make_graph(
            graph.nodes,
            "encoder",
            [helper.make_tensor_value_info("input_ids", TensorProto.INT64, [1, "tokens"])],
            [
                helper.make_tensor_value_info(
                    name, TensorProto.FLOAT, [1, "tokens", config["hidden_size"]]
                )
                for name in outputs
            ],
            graph.constants,
        ),
        opset_imports=[helper.make_opsetid("", _OPSET), helper.make_opsetid("com.microsoft", 1)],
        ir_version=_IR_VERSION,
    )
    onnx.save(model, output_path)
