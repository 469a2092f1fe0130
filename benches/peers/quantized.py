"""The peers' own int8 models, calibrated on a case's feeds and kept in its folder."""

import tempfile
from collections.abc import Iterable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from .case import Arrays, Case


def onnx_dynamic(case: Case) -> str:
    from onnxruntime.quantization import quantize_dynamic

    path = case.folder / "peer.dynamic.onnx"
    if not path.exists():
        # Its dynamic convolutions are slower than float32.
        quantize_dynamic(case.onnx_file(), path, per_channel=True, op_types_to_quantize=["MatMul"])
    return str(path)


def onnx_static(case: Case, feeds: Iterable[Arrays]) -> str:
    from onnxruntime.quantization import QuantType, quant_pre_process, quantize_static

    path, waiting = case.folder / "peer.static.onnx", iter(feeds)
    if not path.exists():
        with tempfile.TemporaryDirectory() as scratch:
            prepared = Path(scratch, "prepared.onnx")
            quant_pre_process(case.onnx_file(), prepared, skip_symbolic_shape=True)
            source = SimpleNamespace(get_next=lambda: next(waiting, None))
            quantize_static(prepared, path, source, activation_type=QuantType.QUInt8, per_channel=True)
    return str(path)


def openvino_int8(case: Case, graph: Any, feeds: list[Any]) -> str:
    import nncf
    import openvino

    path = case.folder / "peer.int8.xml"
    if not path.exists():
        softmaxes = (op for op in graph.get_ops() if op.get_type_name() == "Softmax")
        attends = any(len(op.get_output_partial_shape(0)) == 4 for op in softmaxes)
        kind = nncf.ModelType.TRANSFORMER if attends else None
        narrow = nncf.quantize(graph, nncf.Dataset(feeds), model_type=kind, subset_size=len(feeds))
        openvino.save_model(narrow, path, compress_to_fp16=False)
    return str(path)
