"""Files that make_model.py cannot write alone: with chosen bytes, with faults, or larger than any disk."""

import os
from dataclasses import dataclass, replace

import numpy as np
from gguf_writer import ALIGNMENT, Tensor, write, write_file

TABLE = "per_layer_token_embd.weight"


@dataclass(frozen=True)
class Given(Tensor):
    data: bytes = b""

    def chunks(self):
        yield np.frombuffer(self.data, np.uint8)


def given(tensor, data, **changes):
    return Given(**vars(tensor) | changes | {"data": bytes(data)})


def tensor_of(model, name):
    return next(tensor for tensor in model.tensors if tensor.name == name)


def with_tensors(model, *tensors):
    """Each takes the place of the one with its name, or is added."""
    return replace(model, tensors=list({tensor.name: tensor for tensor in [*model.tensors, *tensors]}.values()))


def with_keys(model, keys):
    """Keys come without the architecture. A value keeps the old one's type unless it names one; None removes it."""
    metadata = dict(model.metadata)
    for key, value in keys.items():
        key = f"{metadata['general.architecture'][1]}.{key}"
        if value is None:
            del metadata[key]
        else:
            metadata[key] = value if isinstance(value, tuple) else (metadata[key][0], value)
    return replace(model, metadata=metadata)


def save(model, home, name="model"):
    return write(model, home.path / f"{name}.gguf")[0]


def save_sparse(path, metadata, tensors):
    """Every tensor is a hole, which reads as zeros. Returns where each starts."""
    write_file(path, metadata, [given(tensor, b"") for tensor in tensors])
    starts, end = {}, path.stat().st_size - sum(-tensor.nbytes % ALIGNMENT for tensor in tensors)
    for tensor in tensors:
        starts[tensor.name] = end
        end += tensor.nbytes + -tensor.nbytes % ALIGNMENT
    os.truncate(path, end)
    return starts


def fill(path, pieces):
    """Writes (offset, bytes) pairs into a file."""
    with path.open("r+b") as file:
        for offset, data in pieces:
            file.seek(offset)
            file.write(data)


def bytes_of(tensor):
    return b"".join(chunk.tobytes() for chunk in tensor.chunks())
