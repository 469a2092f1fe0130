"""Departures from TensorFlow that are deliberate, each with its reason."""

from __future__ import annotations

import re

from .judge import Finding

#: The ops, the kind of finding and its detail, as regular expressions.
TOLERATED: list[tuple[str, str, str]] = [
    # A negative size is meaningless, and TensorFlow passes it through.
    ("Broadcast(Gradient)?Args", "refuses", "is negative"),
    # These do not take complex numbers here.
    ("AsString|ClipByValue|Sparse.*", "refuses", r"complex\d+ is not supported"),
    # Other algorithms than Philox are not implemented.
    ("Stateless.*V2", "refuses", "is not Philox"),
    # TensorFlow does not look at the bounds when it draws nothing.
    ("StatelessRandomUniformInt(V2)?", "refuses", "a bound must have rank 0"),
    # TensorFlow reads past a bias that is too short.
    ("_Fused.*", "refuses", "a bias of the shape"),
    # Sparse, ragged and listed inputs that are malformed, in ways that TensorFlow happens not to check.
    (
        "(Sparse|Ragged|StringNGrams|TensorList).*",
        "refuses",
        "must have rank|negative|row splits|dense shape|no weights",
    ),
    ("TensorList.*", "refuses", "element shapes .* do not agree"),
    ("ResourceScatter.*", "refuses", "the output is empty|the updates must have the shape"),
    ("SerializeSparse", "refuses", "the sparse indices|sparse indices, but"),
    ("EncodeProto|DecodeProtoV2", "refuses", r"is to have -\d+ values"),
    # Malformed operands from which TensorFlow happens to get a result.
    ("Bincount", "refuses", "the weights have the shape"),
    ("MatrixDiagPartV[23]", "refuses", "the padding value must be a scalar"),
    ("TensorList.*", "refuses", "is not a shape"),
    (".*Conv.*", "refuses", "the filter .* is empty"),
    ("LSTMBlockCell", "refuses", "a peephole must have the shape"),
    ("QuantizedInstanceNorm", "refuses", "the input or its range is empty"),
    # Earlier releases took a range's end in a vector of one, and ranges along an axis, and a single channel.
    ("(Requ|Qu)antiz.*", "accepts", "must be (rank 0|a scalar)|Input Dimensions: 0|at least a mean value"),
    # TensorFlow 2.15 does not look at the axes of an empty tensor either.
    ("ReverseV2", "accepts", "specified more than once|is out of valid range"),
    # For no rows at all, TensorFlow gives the row ids a second axis, against its own inference.
    ("RaggedFillEmptyRows", "differs", r"expected int64\[0, 1\]"),
    ("RaggedFillEmptyRows", "misinfers", r"the shape \[0, 1\]"),
    # These calls have one obvious meaning, which TensorFlow's kernels overlook.
    ("Reverse", "accepts", "Invalid input first dimension"),
    ("SplitV", "accepts", "If there is only one output"),
    ("ParseSequenceExample(V2)?", "accepts", r"Inconsistent max number of elements .* but found 0 "),
    ("ParseSingleSequenceExample|TensorListScatterV2", "accepts", "(to|must) be a scalar"),
    ("ScatterNd", "accepts", "Requested rank: 0"),
    ("SparseCross", "accepts", "should be of internal type"),
    ("TensorListScatterV2", "accepts", "beyond the list's max_num_elements"),
]


def is_tolerated(finding: Finding) -> bool:
    return any(
        re.fullmatch(ops, finding.call.op) and kind == finding.kind and re.search(detail, finding.detail)
        for ops, kind, detail in TOLERATED
    )
