"""ONNX's tests of single operators, rewritten for each earlier version of the operator.

ONNX tests only the latest version. What an earlier one gives is taken from ONNX Runtime, for the
cases that it gets right at the latest.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import defs, helper

OLDEST, NEWEST_IN_PEER = 9, 28

Values = dict[str, Any]

VERSIONS: defaultdict[str, set[int]] = defaultdict(set)
for schema in defs.get_all_schemas_with_history():
    if not schema.domain:
        VERSIONS[schema.name].add(max(schema.since_version, OLDEST))


def rewritten(model: onnx.ModelProto, opset: int, feed: Values) -> onnx.ModelProto:
    """The model at `opset`, where inputs that were then attributes are attributes again."""
    older = onnx.ModelProto()
    older.CopyFrom(model)
    older.ir_version, older.opset_import[0].version = 10, opset
    node = older.graph.node[0]
    then = defs.get_schema(node.op_type, opset)
    now = defs.get_schema(node.op_type, model.opset_import[0].version)
    if (node.op_type, opset) == ("Resize", 10):
        # It had no region of interest.
        del node.input[1]
    elif len(now.inputs) > len(then.inputs):
        for formal, given in list(zip(now.inputs, node.input, strict=False))[len(then.inputs) :]:
            name = formal.name.removeprefix("constant_")
            if given and name in then.attributes:
                is_float = then.attributes[name].type == defs.OpSchema.AttrType.FLOAT
                value = float(feed[given]) if is_float else feed[given].tolist()
                node.attribute.append(helper.make_attribute(name, value))
        del node.input[len(then.inputs) :]
    for output in older.graph.output:
        output.type.tensor_type.ClearField("shape")
    return older


def run(model: onnx.ModelProto, feed: Values) -> Values:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    names = [output.name for output in model.graph.output]
    return dict(zip(names, session.run(names, feed), strict=True))


def cases(
    model: onnx.ModelProto, feed: Values, expected: Values
) -> Iterator[tuple[onnx.ModelProto, Values]]:
    """Each earlier form that is valid, with its outputs."""
    if len(model.graph.node) != 1 or model.graph.node[0].domain or not expected:
        return
    latest = model.opset_import[0].version
    try:
        for name, actual in run(rewritten(model, min(latest, NEWEST_IN_PEER), feed), feed).items():
            np.testing.assert_allclose(actual, expected[name], rtol=1e-3, atol=1e-6, strict=True)
            # Zeros are within that of a tiny loss, but are not right.
            assert actual.any() == np.asarray(expected[name]).any()
    except Exception:
        return
    for opset in sorted(it for it in VERSIONS[model.graph.node[0].op_type] if it < latest):
        try:
            older = rewritten(model, opset, feed)
            outputs = run(older, feed)
        except Exception:
            continue
        yield older, outputs
