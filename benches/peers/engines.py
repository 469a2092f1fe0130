"""How each peer loads and calls a model. Each runs in an interpreter that has only that peer, so imports are local."""

import contextlib
import functools
import sys
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import quantized
from .case import Arrays, Case, UnavailableError, holds_strings, tensor_name


class Runner(NamedTuple):
    """`read(call(convert(feed)))` gives the outputs, and only `call` is timed."""

    convert: Callable[[Arrays], Any]
    call: Callable[[Any], Any]
    read: Callable[[Any], Arrays]


# From a sample feed and the outputs' keys.
SetUp = Callable[[Arrays, list[str]], Runner]
# The engine's version, and its set-ups by name.
Engine = tuple[str, dict[str, SetUp]]


def _key(names: Iterable[str], keys: Collection[str]) -> str:
    """Which feed or output an engine means by a tensor that has these names."""
    # tf2onnx puts a signature's keys in lower case, and tract names an output after its last node.
    known = {key.lower(): key for key in keys} | {key: key for key in keys}
    for name in names:
        for spelling in (name, name.removesuffix(":0"), name.removesuffix(":0").removeprefix("serving_default_")):
            if spelling in known:
                return known[spelling]
    return next(iter(keys)) if len(keys) == 1 else ""


def _as_text(array: NDArray[Any]) -> NDArray[Any]:
    if array.dtype == object:
        raise UnavailableError("its Python package takes strings only as text")
    return np.char.decode(array) if array.dtype.kind == "S" else array


def as_objects(array: NDArray[Any]) -> NDArray[Any]:
    return array.astype(object) if array.dtype.kind in "SU" else array


def tensorflow_session(model: Path, config: Any = None) -> tuple[Any, Any]:
    """A session that holds the model, and the model's signatures."""
    import tensorflow as tf

    v1 = tf.compat.v1
    session = v1.Session(graph=tf.Graph(), config=config)
    with session.graph.as_default():
        if model.is_dir():
            return session, v1.saved_model.load(session, ["serve"], str(model)).signature_def
        tf.import_graph_def(v1.GraphDef.FromString(model.read_bytes()), name="")
        return session, {}


def tensorflow_runner(session: Any, signature: Any, pool: int, sample: Arrays, outputs: list[str]) -> Runner:
    from tensorflow.core.protobuf import config_pb2

    ends = (*signature.inputs.items(), *signature.outputs.items()) if signature else ()
    inputs, names = sorted(sample), {key: info.name for key, info in ends}
    feed, fetch = ([names.get(key, tensor_name(key)) for key in keys] for keys in (inputs, outputs))
    options = config_pb2.CallableOptions(feed=feed, fetch=fetch)
    options.run_options.inter_op_thread_pool = pool
    # Session.make_callable takes the slow, general path as soon as there are feeds.
    function = session._make_callable_from_options(options)
    return Runner(
        lambda arrays: [as_objects(arrays[key]) for key in inputs],
        lambda values: function(*values),
        lambda results: dict(zip(outputs, results, strict=True)),
    )


def tensorflow(case: Case, threads: int) -> Engine:
    import tensorflow as tf

    config = tf.compat.v1.ConfigProto(intra_op_parallelism_threads=threads)
    for size in (threads, 1):
        config.session_inter_op_thread_pool.add(num_threads=size)
    session, signatures = tensorflow_session(case.model, config)
    set_up = functools.partial(tensorflow_runner, session, signatures.get(case.spec.get("signature", "")))
    pools = {f"inter_op={threads}": 0, "inter_op=1": 1, "caller's thread": -1}
    return tf.__version__, {name: functools.partial(set_up, pool) for name, pool in pools.items()}


def onnxruntime(case: Case, threads: int) -> Engine:
    import onnxruntime as ort

    def load(path: str, sizes: dict[str, int]) -> Any:
        options = ort.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 4
        for name, size in sizes.items():
            options.add_free_dimension_override_by_name(name, size)
        with contextlib.suppress(ImportError):
            import onnxruntime_extensions

            options.register_custom_ops_library(onnxruntime_extensions.get_library_path())
        return ort.InferenceSession(path, options, ["CPUExecutionProvider"])

    declared = {tensor.name: tensor.shape for tensor in load(case.onnx_file(), {}).get_inputs()}

    def convert(arrays: Arrays) -> Arrays:
        return {name: as_objects(_as_text(arrays[_key([name], arrays)])) for name in declared}

    def set_up(source: Callable[[], str], sample: Arrays, outputs: list[str]) -> Runner:
        sizes = (
            pair for name, array in convert(sample).items() for pair in zip(declared[name], array.shape, strict=False)
        )
        session = load(source(), {dimension: size for dimension, size in sizes if isinstance(dimension, str)})
        names = [output.name for output in session.get_outputs()]
        keys = [_key([name], outputs) for name in names]
        return Runner(convert, functools.partial(session.run, names), lambda got: dict(zip(keys, got, strict=True)))

    sources: dict[str, Callable[[], str]] = {"onnx": case.onnx_file}
    if case.int8:
        sources["int8, dynamic"] = lambda: quantized.onnx_dynamic(case)
        sources["int8, static"] = lambda: quantized.onnx_static(case, (convert(case.feed(run)) for run in case.runs))
    return ort.__version__, {name: functools.partial(set_up, path) for name, path in sources.items()}


def openvino(case: Case, threads: int) -> Engine:
    # The converter is not needed, and importing it would send usage statistics.
    sys.modules["openvino.tools.ovc"] = sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino as ov

    with contextlib.suppress(ImportError):
        import openvino_tokenizers  # noqa: F401 (adds the string ops to every Core)
    core = ov.Core()
    config = {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads}

    def set_up(source: Callable[[], str], sample: Arrays, outputs: list[str]) -> Runner:
        graph = core.read_model(source())
        inputs = [_key(port.get_names(), sample) for port in graph.inputs]
        try:
            fixed = graph.clone()
            fixed.reshape({index: ov.PartialShape(list(sample[key].shape)) for index, key in enumerate(inputs)})
            compiled = core.compile_model(fixed, "CPU", config)
        except RuntimeError:
            compiled = core.compile_model(graph, "CPU", config)
        request, bound = compiled.create_infer_request(), None

        def call(tensors: list[Any]) -> Any:
            nonlocal bound
            if tensors is not bound:
                request.set_input_tensors(dict(enumerate(tensors)))
                bound = tensors
            return request.infer(share_outputs=True)

        return Runner(
            lambda arrays: [ov.Tensor(_as_text(arrays[key])) for key in inputs],
            call,
            lambda results: {_key(port.get_names(), outputs): np.array(results[port]) for port in compiled.outputs},
        )

    def in_int8() -> str:
        graph, feeds = core.read_model(case.onnx_file()), map(case.feed, case.runs)
        lists = [[_as_text(feed[_key(port.get_names(), feed)]) for port in graph.inputs] for feed in feeds]
        return quantized.openvino_int8(case, graph, lists)

    sources = {"tensorflow": lambda: str(case.model), "onnx": case.onnx_file} | ({"int8": in_int8} if case.int8 else {})
    return ov.get_version().split("-")[0], {name: functools.partial(set_up, path) for name, path in sources.items()}


def tract(case: Case, _threads: int) -> Engine:
    """Its Python package runs on one thread."""
    import tract

    def set_up(sample: Arrays, outputs: list[str]) -> Runner:
        if any(map(holds_strings, sample.values())):
            raise UnavailableError("its Python package takes no string inputs")
        graph = tract.onnx().load(case.onnx_file())
        inputs = [_key([graph.input_name(index)], sample) for index in range(graph.input_count())]
        for index, array in enumerate(sample[key] for key in inputs):
            graph.set_input_fact(index, ",".join([*map(str, array.shape), f"{array.dtype.kind}{8 * array.itemsize}"]))
        keys = [_key([graph.output_name(index)], outputs) for index in range(graph.output_count())]
        for index in range(len(keys)):
            graph.set_output_fact(index, None)
        state = graph.into_model().into_runnable().spawn_state()
        return Runner(
            lambda arrays: [tract.Tensor.from_numpy(arrays[key]) for key in inputs],
            state.run,
            lambda results: {key: result.to_numpy() for key, result in zip(keys, results, strict=True)},
        )

    return tract.version(), {"onnx": set_up}


PEERS: dict[str, Callable[[Case, int], Engine]] = {
    engine.__name__: engine for engine in (tensorflow, onnxruntime, openvino, tract)
}
