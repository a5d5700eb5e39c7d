"""Writes GGUF files whose tensors hold seeded random values of any type. make_model.py says what a model has.

Random numbers come from a counter-based generator and no transcendental function is used, so the bytes are the same on
every machine.
"""

from __future__ import annotations

import hashlib
import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

# ---------------------------------------------------------------- random numbers


def random_words(stream: str, start: int, count: int) -> np.ndarray:
    """Words [start, start + count) of the SplitMix64 sequence keyed by `stream`."""
    x = np.arange(start, start + count, dtype="<u8")
    x *= np.uint64(0x9E3779B97F4A7C15)
    x += np.uint64(int.from_bytes(hashlib.sha256(stream.encode()).digest()[:8], "little"))
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        x ^= x >> np.uint64(shift)
        x *= np.uint64(factor)
    x ^= x >> np.uint64(31)
    return x


def random_bell(stream: str, start: int, count: int) -> np.ndarray:
    """Bell-shaped values with mean 0 and variance 1: sums of four 16-bit uniforms."""
    parts = random_words(stream, start, count).view("<u2").reshape(-1, 4)
    return (parts.sum(axis=1, dtype=np.int64) - 131070) * (math.sqrt(3) / 65536)


# ---------------------------------------------------------------- tensors


@dataclass(frozen=True)
class Format:
    """A ggml type. Any bytes form a valid block once its scale fields are set."""

    id: int
    block: int  # values per block
    size: int  # bytes per block
    rms: float = 0  # of a random block whose scale is 1
    scale_at: int = 0  # byte offset of the F16 scale
    signed: bool = False  # quantizers emit scales of both signs
    mean_code: float = 0  # for types with an F16 minimum after the scale


FORMATS = {
    "F32": Format(0, 1, 4),
    "F16": Format(1, 1, 2),
    "BF16": Format(30, 1, 2),
    "I32": Format(26, 1, 4),
    "Q4_0": Format(2, 32, 18, 4.64, signed=True),
    "Q5_0": Format(6, 32, 22, 9.25, signed=True),
    "Q8_0": Format(8, 32, 34, 73.5),
    "Q2_K": Format(10, 256, 84, 13.9, scale_at=80, mean_code=1.5),
    "Q3_K": Format(11, 256, 110, 43.4, scale_at=108, signed=True),
    "Q4_K": Format(12, 256, 144, 258, mean_code=7.5),
    "Q5_K": Format(13, 256, 176, 527, mean_code=15.5),
    "Q6_K": Format(14, 256, 210, 1366, scale_at=208, signed=True),
    "IQ2_XXS": Format(16, 256, 66, 54),
    "IQ2_XS": Format(17, 256, 74, 56),
    "IQ3_XXS": Format(18, 256, 98, 152),
    "IQ1_S": Format(19, 256, 50, 7.3),
    "IQ4_NL": Format(20, 32, 18, 67.5, signed=True),
    "IQ3_S": Format(21, 256, 110, 145),
    "IQ2_S": Format(22, 256, 82, 57),
    "IQ4_XS": Format(23, 256, 136, 1247, signed=True),
    "IQ1_M": Format(29, 256, 56, 7.3),
    "MXFP4": Format(39, 32, 17, 5.85),
}


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]  # GGUF order: row length first
    type: str
    std: float  # for I32: the exclusive upper bound
    mean: float
    stream: str

    @property
    def nbytes(self) -> int:
        fmt = FORMATS[self.type]
        if self.shape[0] % fmt.block:
            raise ValueError(f"{self.name}: rows of {self.shape[0]} do not fit {self.type}")
        return math.prod(self.shape) // fmt.block * fmt.size

    def chunks(self) -> Iterator[np.ndarray]:
        """The tensor's data, a cache-sized piece at a time."""
        fmt = FORMATS[self.type]
        total, step = self.nbytes // fmt.size, (1 << 15) // fmt.size * 8
        make = self._floats if fmt.block == 1 else self._blocks
        for start in range(0, total, step):
            yield make(start, min(step, total - start))

    def _floats(self, start: int, count: int) -> np.ndarray:
        if self.type == "I32":  # expert ids, distinct within a row
            row, col = np.divmod(np.arange(start, start + count), self.shape[0])
            first = random_words(self.stream, 0, self.shape[1]) >> np.uint64(33)
            return ((first.astype(np.int64)[row] + col) % int(self.std)).astype("<i4")
        x = (random_bell(self.stream, start, count) * self.std + self.mean).astype("<f4")
        if self.type == "BF16":
            return (x.view("<u4") >> 16).astype("<u2")
        return x.astype("<f2") if self.type == "F16" else x

    def _blocks(self, start: int, count: int) -> np.ndarray:
        fmt = FORMATS[self.type]
        words = random_words(self.stream, start * fmt.size // 8, -(-count * fmt.size // 8))
        raw = words.view(np.uint8)[: count * fmt.size].reshape(count, fmt.size)
        scale = self.std / fmt.rms
        if self.type == "MXFP4":  # one exponent byte; the codes are twice the E2M1 values
            raw[:, 0] = 127 + math.frexp(scale)[1] + (raw[:, 0] < 64)
            return raw
        if self.type == "Q8_0":  # quantizers never emit -128
            raw += raw == 128
        levels = scale * (0.5 + np.arange(256) / 256)
        if fmt.signed:
            levels[1::2] *= -1
        halves = raw.view("<u2")
        if self.type == "IQ1_M":  # the scale is spread over the top nibbles of the last four words
            bits = levels.astype("<f2").view("<u2")[raw[:, 49] >> 4 | raw[:, 51] & 0xF0]
            for i in range(4):
                halves[:, 24 + i] = halves[:, 24 + i] & 0x0FFF | (bits >> 4 * i) << 12
            return raw
        pick = raw[:, fmt.scale_at].copy()
        halves[:, fmt.scale_at // 2] = levels.astype("<f2").view("<u2")[pick]
        if fmt.mean_code:
            halves[:, fmt.scale_at // 2 + 1] = (levels * fmt.mean_code).astype("<f2").view("<u2")[pick]
        return raw


# ---------------------------------------------------------------- GGUF container

Metadata = dict[str, tuple[str, Any]]  # key -> (struct code or "s", value or list of values)
VALUE_TYPES = {"H": 2, "I": 4, "i": 5, "f": 6, "?": 7, "s": 8, "Q": 10}
ARRAY_TYPE = 9
ALIGNMENT = 32


@dataclass
class Model:
    metadata: Metadata
    tensors: list[Tensor]
    shards: int = 1


def pack(code: str, values: list) -> bytes:
    if code == "s":
        return b"".join(struct.pack("<Q", len(b)) + b for b in map(str.encode, values))
    return struct.pack(f"<{len(values)}{code}", *values)


def write_file(path: Path, metadata: Metadata, tensors: list[Tensor]) -> None:
    with path.open("wb") as out:
        out.write(b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(metadata)))
        for key, (code, value) in metadata.items():
            out.write(pack("s", [key]))
            if isinstance(value, list):
                out.write(struct.pack("<IIQ", ARRAY_TYPE, VALUE_TYPES[code], len(value)) + pack(code, value))
            else:
                out.write(struct.pack("<I", VALUE_TYPES[code]) + pack(code, [value]))
        offset = 0
        for t in tensors:
            out.write(pack("s", [t.name]) + pack("I", [len(t.shape)]) + pack("Q", list(t.shape)))
            out.write(struct.pack("<IQ", FORMATS[t.type].id, offset))
            offset += t.nbytes + -t.nbytes % ALIGNMENT
        out.write(bytes(-out.tell() % ALIGNMENT))
        for t in tensors:
            for chunk in t.chunks():
                out.write(chunk.data)
            out.write(bytes(-t.nbytes % ALIGNMENT))


def write(model: Model, path: Path) -> list[Path]:
    """Write the model and return its files. Shards follow the published files: the first holds
    only metadata (llama-gguf-split --no-tensor-first-split), the others only split keys and tensors."""
    if model.shards == 1:
        write_file(path, model.metadata, model.tensors)
        return [path]
    groups: list[list[Tensor]] = [[] for _ in range(model.shards)]
    total, done = sum(t.nbytes for t in model.tensors), 0
    for t in model.tensors:
        groups[1 + done * (model.shards - 1) // total].append(t)
        done += t.nbytes
    paths = [path.with_name(f"{path.stem}-{i + 1:05}-of-{model.shards:05}.gguf") for i in range(model.shards)]
    for i, (shard, group) in enumerate(zip(paths, groups, strict=True)):
        split: Metadata = {
            "split.no": ("H", i),
            "split.count": ("H", model.shards),
            "split.tensors.count": ("i", len(model.tensors)),
        }
        write_file(shard, (model.metadata if i == 0 else {}) | split, group)
    return paths
