"""ONNX Runtime wants one opset for a whole model, where each stage has its own."""

from __future__ import annotations

import re

import onnx
from onnx import inliner, version_converter

from onnx2c.errors import CompileError, printable
from onnx2c.frontend.load.onnx_graph import STAGE_DOMAIN, opsets_of
from onnx2c.frontend.stages.assembly import names_in, rename


def with_stages_inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    """Everything is converted to the newest opset among them. The tensors of the stages keep their names."""
    stages = [function for function in model.functions if function.domain == STAGE_DOMAIN]
    if not stages:
        return model
    own = {name for stage in stages for node in stage.node for name in node.output}
    newest = max(opsets_of(owner).get("", 1) for owner in (model, *stages))
    main = onnx.ModelProto()
    main.CopyFrom(model)
    del main.functions[:]
    main.functions.extend(function for function in model.functions if function.domain != STAGE_DOMAIN)
    try:
        main = inliner.inline_local_functions(main)
        if opsets_of(main)[""] < newest:
            main = version_converter.convert_version(main, newest)
        main.functions.extend(stages)
        declared = {value.name for value in main.graph.value_info}
        main.graph.value_info.extend(value for value in model.graph.value_info if value.name not in declared)
        inlined = inliner.inline_local_functions(main, convert_version=True)
    except Exception as error:  # its C++ raises many kinds
        raise CompileError(
            f"ONNX cannot convert the model and its stages to opset {newest}, which ONNX Runtime needs to run them "
            f"together ({printable(str(error))}). Export them with that opset."
        ) from None
    names = names_in(inlined.graph)
    own -= names
    rename(inlined, {name: old for name in names if (old := re.sub(r"__[0-9]+$", "", name)) in own})
    return inlined
