"""Ops that parse records."""

from typing import Any

import tensorflow as tf

from ..draw import Array, Draw, calls, text

KINDS = {b"f": "float32", b"i": "int64", b"s": "string"}


def feature(d: Draw, key: bytes, count: int) -> tf.train.Feature:
    """Now and then it has no kind, or the wrong one."""
    dtype, result = d.pick(*KINDS.values()) if d.chance(0.03) else KINDS[key[:1]], tf.train.Feature()
    if count or d.chance():
        holder = {"float32": result.float_list, "int64": result.int64_list, "string": result.bytes_list}[dtype]
        holder.SetInParent()
        holder.value.extend(d.values(dtype, [count]).tolist())
    return result


def keys(d: Draw, role: bytes) -> list[bytes]:
    return [kind + role for kind in KINDS if d.chance(0.4)]


def types(names: list[bytes]) -> list[str]:
    return [KINDS[name[:1]] for name in names]


def features(d: Draw, dense: list[bytes], others: list[bytes]) -> tf.train.Features:
    counts = {key: 2 if d.chance(0.95) else d.between(0, 4) for key in dense} | {key: d.between(0, 3) for key in others}
    return tf.train.Features(feature={key: feature(d, key, count) for key, count in counts.items() if d.chance(0.85)})


def records(d: Draw, messages: list[Any], single: bool) -> Array:
    serialized = [
        message.SerializeToString(deterministic=True)[: -1 if d.chance(0.02) else None] for message in messages
    ]
    return text(serialized[0] if single else serialized[1:])


@calls("ParseExample ParseExampleV2 ParseSingleExample")
def example(d: Draw) -> None:
    dense, sparse, ragged = keys(d, b"d"), keys(d, b"s") or [b"is"], keys(d, b"r")
    choices: list[list[Any]] = [[2], [1, 2], [None], [None, 2]]
    shapes = [d.pick(*choices) for _ in dense]
    defaults = [
        d.values(t, [] if s[0] is None else d.pick([0], s, s)) for t, s in zip(types(dense), shapes, strict=True)
    ]
    messages = [tf.train.Example(features=features(d, dense, sparse + ragged)) for _ in range(d.between(1, 4))]
    attrs = {
        "num_sparse": len(sparse),
        "sparse_types": types(sparse),
        "dense_shapes": list(map(tf.TensorShape, shapes)),
    }
    if d.op == "ParseExample":
        d.test(
            records(d, messages, False), text([]), list(map(text, sparse)), list(map(text, dense)), defaults, **attrs
        )
    elif d.op == "ParseExampleV2":
        attrs |= {"ragged_value_types": types(ragged), "ragged_split_types": [d.index_type() for _ in ragged]}
        d.test(
            records(d, messages, d.chance(0.2)), text([]), text(sparse), text(dense), text(ragged), defaults, **attrs
        )
    else:
        d.test(records(d, messages, True), defaults, sparse_keys=sparse, dense_keys=dense, **attrs)


@calls("ParseSequenceExample ParseSequenceExampleV2 ParseSingleSequenceExample")
def sequence_example(d: Draw) -> None:
    groups = {
        f"{part}_{kind}": keys(d, (part[0] + kind[0]).encode())
        for part in ("context", "feature_list")
        for kind in ("sparse", "dense")
    }
    groups["feature_list_dense"] = groups["feature_list_dense"] or [b"ifd"]
    messages = []
    for _ in range(d.between(1, 3)):
        lists = {
            key: tf.train.FeatureList(
                feature=[feature(d, key, 2 if b"d" in key else d.between(0, 3)) for _ in range(d.between(0, 3))]
            )
            for key in groups["feature_list_sparse"] + groups["feature_list_dense"]
            if d.chance(0.9)
        }
        context = features(d, groups["context_dense"], groups["context_sparse"])
        messages.append(
            tf.train.SequenceExample(context=context, feature_lists=tf.train.FeatureLists(feature_list=lists))
        )
    attrs: dict[str, Any] = {}
    for group, names in groups.items():
        shapes = [tf.TensorShape([2])] * len(names)
        attrs |= {
            f"N{group}": len(names),
            f"{group}_keys": names,
            f"{group}_types": types(names),
            f"{group}_shapes": shapes,
        }
    defaults = [d.values(dtype, d.pick([0], [2], [2])) for dtype in types(groups["context_dense"])]
    optional = [key for key in groups["feature_list_dense"] if d.chance()]
    if d.op == "ParseSequenceExample":
        d.test(
            records(d, messages, False), text([]), defaults, feature_list_dense_missing_assumed_empty=optional, **attrs
        )
    elif d.op == "ParseSingleSequenceExample":
        scalars = [list(map(text, names)) for names in groups.values()]
        d.test(records(d, messages, True), text(optional), *scalars, defaults, text(b""), **attrs)
    else:
        vectors, flags = list(map(text, groups.values())), d.values("bool", [len(groups["feature_list_dense"])])
        d.test(
            records(d, messages, d.chance(0.2)),
            text([]),
            *vectors[:2],
            text([]),
            *vectors[2:],
            text([]),
            flags,
            defaults,
            **attrs,
        )


@calls("DecodeCSV")
def csv(d: Draw) -> None:
    dtypes = [d.pick("int32", "int64", "float32", "float64", "string") for _ in range(d.between(1, 3))]
    fields = (b"1", b"-20", b"7", b"", b'"3"', b" 4", b"NA", *d.pick((), (b"1.5", b'"a,""b"', b'x"y')))
    lines = [b",".join(d.pick(*fields) for _ in dtypes) for _ in range(d.between(0, 2))]
    defaults = [d.values(dtype, d.pick([], [0], [1], [1])) for dtype in dtypes]
    d.test(text(lines), defaults, use_quote_delim=d.chance(0.8), na_value=d.pick("", "NA", "NA"))
