"""Writers for the point formats, independent of the readers under test."""

import struct

import numpy as np

PLY_TYPES = {"f4": "float", "f8": "double", "u1": "uchar", "u2": "uint16", "i4": "int"}


def random_records(rng, with_arrays=False):
    """x, y, z and intensity among other fields, in any order and of any types."""
    fields = [(name, rng.choice(["f4", "f8"])) for name in "xyz"]
    fields += [(name, rng.choice(list(PLY_TYPES))) for name in ("intensity", "ring")]
    fields += [("normal", "f4", (3,))] * with_arrays
    layout = [fields[at] for at in rng.permutation(len(fields))]
    records = np.zeros(rng.choice([0, 1, 2, 6, 50]), layout)
    for name in records.dtype.names:
        shape = records[name].shape
        records[name] = rng.integers(-800 * (name in "xyz"), 800, shape) / 8
    return records


def chosen_columns(records):
    return np.column_stack([records[name] for name in ("x", "y", "z", "intensity")])


def _text_rows(records):
    rows = (np.hstack(row).tolist() for row in records.tolist())
    return "".join(" ".join(f"{value:.17g}" for value in row) + "\n" for row in rows).encode()


def pcd_bytes(records, encoding):
    kinds = [records.dtype[name] for name in records.dtype.names]
    height = 2 if len(records) % 2 == 0 else 1
    entries = {
        "VERSION": ["0.7"],
        "FIELDS": records.dtype.names,
        "SIZE": [kind.base.itemsize for kind in kinds],
        "TYPE": [kind.base.kind.upper() for kind in kinds],
        "COUNT": [kind.itemsize // kind.base.itemsize for kind in kinds],
        "WIDTH": [len(records) // height],
        "HEIGHT": [height],
        "POINTS": [len(records)],
        "DATA": [encoding],
    }
    header = "".join(f"{key} {' '.join(map(str, each))}\n" for key, each in entries.items())
    body = _text_rows(records) if encoding == "ascii" else records.tobytes()
    if encoding == "binary_compressed" and len(records):
        import lzf

        packed = lzf.compress(b"".join(records[x].tobytes() for x in entries["FIELDS"]), 9999)
        body = struct.pack("<II", len(packed), len(body)) + packed
    return b"# .PCD v0.7\n" + header.encode() + body


def ply_bytes(records, encoding):
    lines = ["ply", f"format {encoding} 1.0", "comment a b", f"element vertex {len(records)}"]
    lines += [f"property {PLY_TYPES[records.dtype[x].str[1:]]} {x}" for x in records.dtype.names]
    lines += ["element face 0", "property list uchar int vertex_indices", "end_header\n"]
    swapped = records.byteswap() if encoding == "binary_big_endian" else records
    return "\n".join(lines).encode() + (
        _text_rows(records) if encoding == "ascii" else swapped.tobytes()
    )
