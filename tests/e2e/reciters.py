"""Models that are built to say one thing. Their one layer adds nothing, so a token alone decides the next."""

from dataclasses import replace

import make_model
import numpy as np
from model_files import given, tensor_of, with_tensors

REASONING, TEXT, ARGUMENTS = "Let me see.", "Looking.", {"city": "Tromsø"}
THOUGHT = ["<think>", f"\n{REASONING}\n", "</think>", f"\n\n{TEXT}"]
CALL = ["\n", "<tool_call>", '\n{"name": "weather", "arguments": ', '{"city": "Tromsø"}}\n', "</tool_call>"]
END = "<|im_end|>"
UNSAID = ["<|im_start|>", "<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"]


def spell(piece):
    """As a byte-level vocabulary stores it."""
    visible = [*range(33, 127), *range(161, 173), *range(174, 256)]
    hidden = [byte for byte in range(256) if byte not in visible]
    return "".join(chr(byte if byte in visible else 256 + hidden.index(byte)) for byte in piece.encode())


def is_marker(piece):
    return piece.startswith("<") and piece.endswith(">")


def with_ends(model, vocabulary, embedding, output):
    silent = [tensor_of(model, f"blk.0.{name}.weight") for name in ("attn_output", "ffn_down")]
    return with_tensors(
        replace(model, metadata=model.metadata | vocabulary),
        given(tensor_of(model, "token_embd.weight"), embedding, shape=embedding.shape[::-1]),
        given(tensor_of(model, "output.weight"), output, shape=output.shape[::-1]),
        *(given(tensor, bytes(tensor.nbytes)) for tensor in silent),
    )


def reciter(reply):
    """Any token that is not the reply's own starts the reply."""
    model, added = make_model.Dense("qwen2", layers=1).build(1), ["<|im_start|>", *reply]
    kind, tokens = model.metadata["tokenizer.ggml.tokens"]
    ids = np.arange(len(tokens) - len(reply), len(tokens))
    embedding, output = np.zeros((2, len(tokens), tensor_of(model, "output.weight").shape[0]), "<f4")
    embedding[: ids[0], 0] = embedding[ids, np.arange(len(ids)) + 1] = 1
    output[ids, np.arange(len(ids))] = 100
    return with_ends(model, {"tokenizer.ggml.tokens": (kind, tokens[: -len(added)] + added)}, embedding, output)


def qwen3_reciter(calls):
    """In Qwen3's format, with an ordinary vocabulary's bytes. It thinks, unless the prompt has done that for it."""
    reply = [*THOUGHT[:-1], THOUGHT[-1] + CALL[0], *CALL[1:], END] if calls else [*THOUGHT, END]
    pieces = list(dict.fromkeys([*UNSAID, "<tool_call>", "</tool_call>", *reply]))
    model = make_model.Dense("qwen2", layers=1).build(1)
    tokens = model.metadata["tokenizer.ggml.tokens"][1][: -len(make_model.ADDED_TOKENS)]
    kinds = model.metadata["tokenizer.ggml.token_type"][1][: len(tokens)]
    ids = {piece: len(tokens) + i for i, piece in enumerate(pieces)}
    tokens += [piece if is_marker(piece) else spell(piece) for piece in pieces]
    kinds += [make_model.USER_DEFINED if is_marker(piece) else make_model.NORMAL for piece in pieces]

    hidden = tensor_of(model, "output.weight").shape[0]
    step = np.zeros(len(tokens), int)  # what follows each token, as a place in the reply
    step[[ids[piece] for piece in reply[:-1]]] = np.arange(1, len(reply))
    step[tokens.index(spell("\n\n"))] = reply.index("</think>") + 1
    embedding, output = np.eye(hidden, dtype="<f4")[step], np.zeros((len(tokens), hidden), "<f4")
    output[[ids[piece] for piece in reply], np.arange(len(reply))] = 100

    vocabulary = {
        "tokenizer.ggml.tokens": ("s", tokens),
        "tokenizer.ggml.token_type": ("i", kinds),
        "tokenizer.chat_template": ("s", "<|im_start|> enable_thinking"),
    }
    return with_ends(model, vocabulary, embedding, output)
