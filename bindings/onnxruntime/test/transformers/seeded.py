"""Tiny models with random weights, laid out as the published ones are. A software adapter takes
minutes over the real ones."""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from models import Array, Shape

WIDTH, HEADS, HEAD, LAYERS = 64, 4, 16, 2
FLOAT, INT64 = TensorProto.FLOAT, TensorProto.INT64
MICROSOFT = "com.microsoft"


def value(name: str, shape: Shape, dtype: int = FLOAT) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, dtype, shape)


class Net:
    """Collects the nodes and the weights of a model. Its subgraphs share the weights."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []
        self.count = 0

    def name(self) -> str:
        self.count += 1
        return f"value{self.count}"

    def constant(self, array: Array) -> str:
        self.weights.append(numpy_helper.from_array(array, self.name()))
        return self.weights[-1].name

    def add(self, operator: str, *inputs: Any, to_names: Any = None, **attributes: Any) -> str:
        """Adds a node, with each input that is not a name as a weight. Gives its first output."""
        names = [it if isinstance(it, str) else self.constant(np.asarray(it)) for it in inputs]
        outputs: list[str] = to_names or [self.name()]
        self.nodes.append(helper.make_node(operator, names, outputs, outputs[0], **attributes))
        return outputs[0]

    def random(self, key: str, *shape: int, scale: float = 1) -> str:
        """A weight whose values follow from its name."""
        if all(it.name != key for it in self.weights):
            values = np.random.default_rng(list(key.encode())).normal(0, scale, shape)
            self.weights.append(numpy_helper.from_array(values.astype(np.float32), key))
        return key

    def linear(self, key: str, x: str, size: int = WIDTH, gain: float = 1) -> str:
        return self.add("MatMul", x, self.random(key, WIDTH, size, scale=gain / WIDTH**0.5))

    def graph(self, inputs: list[Any], outputs: list[Any]) -> onnx.GraphProto:
        nodes, self.nodes = self.nodes, []
        return helper.make_graph(nodes, self.name(), inputs, outputs)

    def model(self, inputs: list[Any], outputs: list[Any]) -> onnx.ModelProto:
        graph = self.graph(inputs, outputs)
        graph.initializer.extend(self.weights)
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid(MICROSOFT, 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


class FourBitNet(Net):
    BLOCK = 32

    def linear(self, key: str, x: str, size: int = WIDTH, gain: float = 1) -> str:
        random, blocks = np.random.default_rng(list(key.encode())), (size, WIDTH // self.BLOCK)
        pairs = random.integers(0, 256, (*blocks, self.BLOCK // 2), np.uint8)
        # A nibble's deviation is about 4.6.
        scales = random.normal(0, gain / 4.6 / WIDTH**0.5, blocks).astype(np.float32)
        layout = {"K": WIDTH, "N": size, "bits": 4, "block_size": self.BLOCK}
        return self.add("MatMulNBits", x, pairs, scales, domain=MICROSOFT, **layout)


def llama(net: Net, vocabulary: int) -> onnx.ModelProto:
    """With GroupQueryAttention, as from onnxruntime-genai's builder."""
    kv_heads = HEADS // 2
    inputs = [
        value("input_ids", ["batch_size", "sequence_length"], INT64),
        value("attention_mask", ["batch_size", "total_sequence_length"], INT64),
    ]
    outputs = [value("logits", ["batch_size", "sequence_length", vocabulary])]

    def norm(x: str) -> str:
        return net.add("SimplifiedLayerNormalization", x, np.ones(WIDTH, np.float32), axis=-1)

    last = net.add("Sub", net.add("ReduceSum", "attention_mask", [1], keepdims=0), 1)
    total = net.add("Gather", net.add("Shape", "attention_mask"), 1)
    lengths = [net.add("Cast", it, to=TensorProto.INT32) for it in (last, total)]
    angles = np.outer(np.arange(128), 1e4 ** -np.linspace(0, 1, HEAD // 2, endpoint=False))
    rotation = [net.constant(it(angles).astype(np.float32)) for it in (np.cos, np.sin)]

    x = net.add("Gather", net.random("embedding", vocabulary, WIDTH), "input_ids")
    for n in range(LAYERS):
        past = [f"past_key_values.{n}.{it}" for it in ("key", "value")]
        present = [f"present.{n}.{it}" for it in ("key", "value")]
        inputs += [value(it, ["batch_size", kv_heads, "past_sequence_length", HEAD]) for it in past]
        outputs += [
            value(it, ["batch_size", kv_heads, "total_sequence_length", HEAD]) for it in present
        ]
        y, sizes = norm(x), {"q": WIDTH, "k": kv_heads * HEAD, "v": kv_heads * HEAD}
        attended = net.add(
            "GroupQueryAttention",
            *(net.linear(f"{it}{n}", y, size) for it, size in sizes.items()),
            *past,
            *lengths,
            *rotation,
            to_names=[net.name(), *present],
            domain=MICROSOFT,
            num_heads=HEADS,
            kv_num_heads=kv_heads,
            do_rotary=1,
        )
        x = net.add("Add", x, net.linear(f"o{n}", attended))
        gate, up = (net.linear(f"{it}{n}", norm(x)) for it in ("gate", "up"))
        gated = net.add("Mul", net.add("Mul", gate, net.add("Sigmoid", gate)), up)
        x = net.add("Add", x, net.linear(f"down{n}", gated))
    net.add("Identity", net.linear("head", norm(x), vocabulary), to_names=["logits"])
    return net.model(inputs, outputs)


class Whisper(Net):
    """With attention spelt out, as from Optimum."""

    FRAMES = 1500

    def norm(self, x: str) -> str:
        return self.add("LayerNormalization", x, np.ones(WIDTH, np.float32))

    def heads(self, key: str, x: str) -> str:
        split = self.add("Reshape", self.linear(key, x), [0, 0, HEADS, HEAD])
        return self.add("Transpose", split, perm=[0, 2, 1, 3])

    def attend(self, key: str, x: str, keys: str, values: str, mask: str | None = None) -> str:
        keys = self.add("Transpose", keys, perm=[0, 1, 3, 2])
        scores = self.add("MatMul", self.heads(f"{key}.query", self.norm(x)), keys)
        weights = self.add("Softmax", self.add("Add", scores, mask) if mask else scores)
        mixed = self.add("Transpose", self.add("MatMul", weights, values), perm=[0, 2, 1, 3])
        return self.add("Add", x, self.linear(key, self.add("Reshape", mixed, [0, 0, WIDTH])))

    def feed_forward(self, key: str, x: str) -> str:
        hidden = self.add("Gelu", self.linear(f"{key}.in", self.norm(x)))
        return self.add("Add", x, self.linear(f"{key}.out", hidden))

    def encoder(self) -> onnx.ModelProto:
        filters = self.random("filters", WIDTH, 80, 3, scale=0.2)
        x = self.add("Gelu", self.add("Conv", "input_features", filters, strides=[2], pads=[1, 1]))
        x = self.feed_forward("encoder", self.add("Transpose", x, perm=[0, 2, 1]))
        self.add("Identity", self.norm(x), to_names=["last_hidden_state"])
        return self.model(
            [value("input_features", ["batch_size", 80, 2 * self.FRAMES])],
            [value("last_hidden_state", ["batch_size", self.FRAMES, WIDTH])],
        )

    def step(self, vocabulary: int, is_cached: bool) -> onnx.GraphProto:
        """A branch of the merged decoder. A later step passes the cross-attention cache on."""
        new = self.add("Gather", self.add("Shape", "input_ids"), 1)
        old = self.add("Gather", self.add("Shape", "past_key_values.0.decoder.key"), 2)
        total = self.add("Add", old, new)
        positions = self.add("Range", old, total, 1)
        column = self.add("Unsqueeze", positions, [1])
        is_later = self.add("Greater", self.add("Range", 0, total, 1), column)
        mask = self.add("Where", is_later, np.float32(-1e9), np.float32(0))
        x = self.add(
            "Add",
            self.add("Gather", self.random("tokens", vocabulary, WIDTH), "input_ids"),
            self.add("Gather", self.random("positions", 448, WIDTH), positions),
        )

        def cache(name: str, x: str) -> str:
            past = f"past_key_values.{name}"
            if "encoder" in name:
                source = "encoder_hidden_states"
                return self.add("Identity", past) if is_cached else self.heads(name, source)
            fresh = self.heads(name, self.norm(x))
            return self.add("Concat", past, fresh, axis=2) if is_cached else fresh

        present = []
        for n in range(LAYERS):
            for side, its_mask in (("decoder", mask), ("encoder", None)):
                keys, values = (cache(f"{n}.{side}.{it}", x) for it in ("key", "value"))
                x = self.attend(f"{n}.{side}", x, keys, values, its_mask)
                present += [keys, values]
            x = self.feed_forward(str(n), x)
        logits = self.linear("head", self.norm(x), vocabulary, gain=4)
        return self.graph(
            [], [helper.make_tensor_value_info(it, FLOAT, None) for it in [logits, *present]]
        )

    def decoder(self, vocabulary: int) -> onnx.ModelProto:
        inputs = [
            value("input_ids", ["batch_size", "new"], INT64),
            value("encoder_hidden_states", ["batch_size", self.FRAMES, WIDTH]),
            value("use_cache_branch", [1], TensorProto.BOOL),
        ]
        outputs = [value("logits", ["batch_size", "new", vocabulary])]
        for n in range(LAYERS):
            for side in ("decoder", "encoder"):
                for name in (f"{n}.{side}.key", f"{n}.{side}.value"):
                    inputs += [value(f"past_key_values.{name}", ["batch_size", HEADS, side, HEAD])]
                    outputs += [value(f"present.{name}", ["batch_size", HEADS, f"{side}+", HEAD])]
        later, first = (self.step(vocabulary, is_cached) for is_cached in (True, False))
        names = [it.name for it in outputs]
        self.add("If", "use_cache_branch", to_names=names, then_branch=later, else_branch=first)
        return self.model(inputs, outputs)
