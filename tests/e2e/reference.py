"""The models' mathematics in double precision, one token at a time, sharing nothing with the engine.

A network is made from a make_model.Model whose tensors are plain floats. All state is kept by position, so running a
position again, with another token, replaces what the first try left.
"""

import collections
import math

import numpy as np
import rounding

STREAMS = 4


def values_of(tensor):
    """In numpy's order: a matrix is [out, in]."""
    stored = np.concatenate(list(tensor.chunks()))
    if tensor.type == "BF16":
        stored = (stored.astype("<u4") << 16).view("<f4")
    return stored.astype(float).reshape(tensor.shape[::-1])


def sigmoid(z):
    return np.exp(-np.logaddexp(0, -z))


def softmax(z):
    return np.exp(z - np.logaddexp.reduce(z, axis=-1, keepdims=True))


def rotate(v, angles, first, second):
    """Turns the pairs that two slices of the last axis pick."""
    out, a, b = v.copy(), v[..., first], v[..., second]
    out[..., first] = a * np.cos(angles) - b * np.sin(angles)
    out[..., second] = a * np.sin(angles) + b * np.cos(angles)
    return out


def engram_rows(keys, e, tokens, p):
    """The table's rows for the e-th Engram layer."""
    ngram, heads = keys["ple.ngram_size"], keys["ple.heads_per_ngram"]
    rows, hashed = [], 0
    for back in range(ngram):
        token = tokens[p - back] if back <= p else keys["engram.pad_token_id"]
        hashed ^= keys["engram.token_map"][token] * keys["ple.layer_multipliers"][e * ngram + back] % 2**64
        for column in range(len(rows), back * heads):
            i = e * (ngram - 1) * heads + column
            rows.append(hashed % keys["ple.head_vocab_sizes"][i] + keys["ple.head_offsets"][i])
    return rows


def keys_of(model):
    prefix = model.metadata["general.architecture"][1] + "."
    return {key.removeprefix(prefix): value for key, (_, value) in model.metadata.items()}


class Network:
    def __init__(self, model, decode=values_of, kv=None):
        self.rules = rounding.RULES.get(kv, {})
        self.keys = keys_of(model)
        self.ends, self.layers = {}, [{} for _ in range(self.keys["block_count"])]
        for tensor in model.tensors:
            name, owner = tensor.name.removesuffix(".weight"), self.ends
            if name.startswith("blk."):
                _, layer, name = name.split(".", 2)
                owner = self.layers[int(layer)]
            owner[name] = decode(tensor)
        self.state = collections.defaultdict(dict)  # (kind, layer) -> position -> row
        self.margin = math.inf  # how near any top-k of the last step came to a tie, as a share of its scores' size

    def rms(self, x):
        return x / np.sqrt((x * x).sum(-1, keepdims=True) / x.shape[-1] + self.keys["attention.layer_norm_rms_epsilon"])

    def rounded(self, kind, heads):
        """A value at the edge of two codes counts as a tie."""
        if kind not in self.rules:
            return heads
        heads, sure = rounding.rounded(heads, *self.rules[kind])
        self.margin = self.margin if sure else 0
        return heads

    def keep(self, kind, layer, index, heads):
        self.state[kind, layer][index] = self.rounded(kind, heads)

    def rows(self, kind, layer, positions):
        return [self.state[kind, layer][p] for p in positions]

    def run(self, tokens):
        return np.array([self.step(tokens, p) for p in range(len(tokens))])

    def screened(self, rng, length, margin):
        """Random tokens, each redrawn until no choice is within `margin` of a tie, and their logits."""
        tokens, logits = [], []
        while len(tokens) < length:
            self.margin = math.inf
            token = rng.randrange(len(self.ends["token_embd"]))
            row = self.step([*tokens, token], len(tokens))
            if self.margin >= margin:
                tokens.append(token)
                logits.append(row)
        return tokens, np.array(logits)


class Dense(Network):
    def rope(self, v, p):
        dim = v.shape[-1]
        angles = p * self.keys["rope.freq_base"] ** (-np.arange(0, dim, 2) / dim) / self.ends.get("rope_freqs", 1)
        if self.keys["general.architecture"] == "llama":
            return rotate(v, angles, slice(0, dim, 2), slice(1, dim, 2))
        return rotate(v, angles, slice(0, dim // 2), slice(dim // 2, dim))

    def heads(self, w, part, x, count):
        v = (w[f"attn_{part}"] @ x + w.get(f"attn_{part}.bias", 0)).reshape(count, -1)
        return self.rms(v) * w[f"attn_{part}_norm"] if f"attn_{part}_norm" in w else v

    def attention(self, layer, x, p):
        w, heads, kv_heads = self.layers[layer], self.keys["attention.head_count"], self.keys["attention.head_count_kv"]
        q = self.rope(self.heads(w, "q", x, heads), p).reshape(kv_heads, heads // kv_heads, -1)
        self.keep("k", layer, p, self.rope(self.heads(w, "k", x, kv_heads), p))
        self.keep("v", layer, p, self.heads(w, "v", x, kv_heads))
        k, v = (np.array(self.rows(kind, layer, range(p + 1))) for kind in "kv")
        weights = softmax(np.einsum("ghd,pgd->ghp", q, k) / math.sqrt(q.shape[-1]))
        return w["attn_output"] @ np.einsum("ghp,pgd->ghd", weights, v).ravel()

    def step(self, tokens, p):
        stream = self.ends["token_embd"][tokens[p]]
        for layer, w in enumerate(self.layers):
            stream = stream + self.attention(layer, self.rms(stream) * w["attn_norm"], p)
            x = self.rms(stream) * w["ffn_norm"]
            gate = w["ffn_gate"] @ x
            stream = stream + w["ffn_down"] @ (gate * sigmoid(gate) * (w["ffn_up"] @ x))
        return self.ends.get("output", self.ends["token_embd"]) @ (self.rms(stream) * self.ends["output_norm"])


class DeepSeek(Network):
    def __init__(self, model, decode=values_of, kv=None):
        super().__init__(model, decode, kv)
        self.ratios = self.keys["attention.compress_ratios"]
        self.plain, self.yarn = self.frequencies()
        self.chosen = self.candidates = None  # of the token at hand

    def frequencies(self):
        dims, base = self.keys["rope.dimension_count"], self.keys["attention.compress_rope_freq_base"]
        context, i = self.keys["rope.scaling.original_context_length"], np.arange(dims // 2)

        def turn(speed):
            turns = self.keys[f"rope.scaling.yarn_beta_{speed}"]
            return dims * math.log(context / (2 * math.pi * turns)) / (2 * math.log(base))

        low, high = max(math.floor(turn("fast")), 0), min(math.ceil(turn("slow")), dims - 1)
        ramp = np.clip((i - low) / max(high - low, 0.001), 0, 1)
        slowed = 1 - ramp + ramp / self.keys["rope.scaling.factor"]
        return self.keys["rope.freq_base"] ** (-2 * i / dims), base ** (-2 * i / dims) * slowed

    def rope(self, layer, v, p):
        first, angles = -self.keys["rope.dimension_count"], p * (self.yarn if self.ratios[layer] else self.plain)
        return rotate(v, angles, slice(first, None, 2), slice(first + 1, None, 2))

    def top(self, n, scores, zero_margin=0):
        """Scores that are exactly 0 tie in any precision, if they are `zero_margin` from being anything else."""
        order = np.argsort(-scores, kind="stable")
        if n < len(scores) and np.isfinite(scores[order[n - 1 : n + 1]]).all():
            last, next_best = scores[order[n - 1 : n + 1]]
            sizes = np.abs(scores[np.isfinite(scores) & (scores != 0)])
            gap = sizes.min(initial=zero_margin) if last == next_best == 0 else last - next_best
            self.margin = min(self.margin, gap / sizes.max(initial=1))
        return np.sort(order[:n])

    def mixes(self, streams, fn, scale, base):
        eps = self.keys["hyper_connection.epsilon"]
        z = np.repeat(scale, (4, 4, 16)) * (fn @ self.rms(streams.ravel())) + base
        comb = softmax(z[8:].reshape(4, 4)) + eps
        for iteration in range(self.keys["hyper_connection.sinkhorn_iterations"]):
            if iteration:
                comb /= eps + comb.sum(1, keepdims=True)
            comb /= eps + comb.sum(0)
        return sigmoid(z[:4]) + eps, 2 * sigmoid(z[4:8]), comb

    def engram(self, layer, streams, tokens, p):
        w, rows = self.layers[layer], engram_rows(self.keys, self.keys["ple.layers"].index(layer), tokens, p)
        looked_up = np.concatenate([self.ends["per_layer_token_embd"][row] for row in rows])
        u = (w["engram_kv"] @ looked_up).reshape(STREAMS + 1, -1)
        d = (self.rms(streams) * self.rms(u[:STREAMS]) * w["engram_gate"]).sum(1) / math.sqrt(u.shape[1])
        return streams + np.outer(sigmoid(np.copysign(np.sqrt(np.maximum(abs(d), 1e-6)), d)), u[STREAMS])

    def compress(self, layer, x, p):
        w, ratio = self.layers[layer], self.ratios[layer]
        self.state["a", layer][p] = w["attn_compressor_kv"] @ x
        self.state["b", layer][p] = w["attn_compressor_gate"] @ x if ratio > 1 else np.zeros(1)
        if (p + 1) % ratio:
            return
        group = range(p + 1 - ratio, p + 1)
        a, b = (np.array(self.rows(kind, layer, group)).T for kind in "ab")
        z = self.rms((softmax(b) * a).sum(1)) * w["attn_compressor_norm"]
        key = self.rms(w["indexer.attn_k"] @ z) * w["indexer.k_norm"]
        self.keep("I", layer, p // ratio, self.rope(layer, key, group[0]))
        self.keep("C", layer, p // ratio, self.rope(layer, z, group[0]))

    def select(self, layer, source, x, qr, p):
        w, n = self.layers[layer], (p + 1) // self.ratios[layer]
        if n == 0:
            return []
        gains = w["indexer.proj"] @ x
        u = self.rounded("query", self.rope(layer, (w["indexer.attn_q_b"] @ qr).reshape(len(gains), -1), p))
        dots = u @ np.array(self.rows("I", source, range(n))).T / math.sqrt(u.size)
        scores, zero_margin = gains @ np.maximum(dots, 0), abs(dots.max(0)).min()
        picker = self.keys.get("attention.indexer.candidate_source_layer", -1)
        blocks = np.arange(n) // self.keys.get("attention.indexer.candidate_block_size", 1)
        if layer == picker:
            best = np.array([scores[blocks == b].max() for b in range(blocks[-1])] + [math.inf])
            self.candidates = self.top(self.keys["attention.indexer.candidate_top_k_blocks"], best, zero_margin)
        kept = np.flatnonzero(np.isin(blocks, self.candidates)) if 0 <= picker < layer else np.arange(n)
        return kept[self.top(self.keys["attention.indexer.top_k"], scores[kept], zero_margin)]

    def queries(self, w, qr):
        return (w["attn_q_b"] @ qr).reshape(len(w["attn_sinks"]), -1)

    def history(self, layer, x, qr, p):
        """Writes the layer's compressed rows, and returns those that the token sees."""
        source = max(s for s in self.keys["attention.kv_source_layers"] if s <= layer)
        if source == layer:
            self.compress(layer, x, p)
        if layer in self.keys["attention.indexer.source_layers"]:
            self.chosen = self.select(layer, source, x, qr, p)
        return self.rows("C", source, self.chosen)

    def attention(self, layer, x, p):
        w, groups = self.layers[layer], self.keys["attention.output_group_count"]
        qr = self.rms(w["attn_q_a"] @ x) * w["attn_q_a_norm"]
        q = self.rope(layer, self.queries(w, qr), p)
        self.keep("window", layer, p, self.rope(layer, self.rms(w["attn_kv"] @ x) * w["attn_kv_a_norm"], p))
        rows = self.rows("window", layer, range(max(0, p - self.keys["attention.sliding_window"] + 1), p + 1))
        rows = np.array(rows + (self.history(layer, x, qr, p) if self.ratios[layer] else []))
        weights = softmax(np.column_stack([w["attn_sinks"], q @ rows.T / math.sqrt(q.shape[1])]))
        o = self.rope(layer, weights[:, 1:] @ rows, -p).reshape(groups, -1, 1)
        return w["attn_output_b"] @ (w["attn_output_a"].reshape(groups, -1, o.shape[1]) @ o).ravel()

    def expert(self, layer, x, kind, clamps, e=...):
        gate, up, down = (self.layers[layer][f"ffn_{part}_{kind}"][e] for part in ("gate", "up", "down"))
        limit = self.keys[clamps][layer] or math.inf
        a = np.minimum(gate @ x, limit)
        return down @ (a * sigmoid(a) * np.clip(up @ x, -limit, limit))

    def route(self, w, scores):
        """The picked experts, and what their scores are divided by if they are normalised."""
        picked = self.top(self.keys["expert_used_count"], scores + w["exp_probs_b.bias"])
        return picked, scores[picked].sum() + 1e-20 if len(picked) > 1 else 1

    def moe(self, layer, x, p):
        w = self.layers[layer]
        scores = np.sqrt(np.logaddexp(0, w["ffn_gate_inp"] @ x))
        picked, total = self.route(w, scores)
        if self.keys["expert_weights_norm"]:
            scores /= total
        routed = sum(scores[e] * self.expert(layer, x, "exps", "swiglu_clamp_exp", e) for e in picked)
        return self.expert(layer, x, "shexp", "swiglu_clamp_shexp") + self.keys["expert_weights_scale"] * routed

    def step(self, tokens, p):
        streams, pre = np.tile(self.ends["token_embd"][tokens[p]], (STREAMS, 1)), np.eye(STREAMS)[0]
        for layer, w in enumerate(self.layers):
            if layer in self.keys.get("ple.layers", ()):
                streams = self.engram(layer, streams, tokens, p)
            for part, sublayer in (("attn", self.attention), ("ffn", self.moe)):
                y = sublayer(layer, self.rms(pre @ streams) * w[f"{part}_norm"], p)
                pre, post, comb = self.mixes(streams, *(w[f"hc_{part}_{name}"] for name in ("fn", "scale", "base")))
                streams = np.outer(post, y) + comb.T @ streams
        return self.ends["output"] @ (self.rms(pre @ streams) * self.ends["output_norm"])


class DeepSeekV4(DeepSeek):
    token = None  # at hand

    def queries(self, w, qr):
        return self.rms(super().queries(w, qr))

    def pool(self, kind, layer, x, p):
        name, ratio = {"C": "attn_compressor", "I": "indexer_compressor"}[kind], self.ratios[layer]
        kv, gate, ape, norm = (self.layers[layer][f"{name}_{part}"] for part in ("kv", "gate", "ape", "norm"))
        self.state[name, layer][p] = np.array([kv @ x, gate @ x + ape[p % ratio]])
        if (p + 1) % ratio:
            return
        first = p + 1 - ratio
        members = [ab[:, -len(norm) :] for ab in self.rows(name, layer, range(first, p + 1))]
        if ratio == 4 and first:
            members += [ab[:, : len(norm)] for ab in self.rows(name, layer, range(first - ratio, first))]
        a, b = np.stack(members, axis=-1)
        self.keep(kind, layer, p // ratio, self.rope(layer, self.rms((softmax(b) * a).sum(1)) * norm, first))

    def history(self, layer, x, qr, p):
        self.pool("C", layer, x, p)
        if self.ratios[layer] == 128:
            return self.rows("C", layer, range((p + 1) // 128))
        self.pool("I", layer, x, p)
        return self.rows("C", layer, self.select(layer, layer, x, qr, p))

    def route(self, w, scores):
        table = w.get("ffn_gate_tid2eid")
        picked = super().route(w, scores)[0] if table is None else table[self.token].astype(int)
        return picked, max(scores[picked].sum(), 2**-14)

    def step(self, tokens, p):
        self.token, ends = tokens[p], self.ends
        streams = np.tile(ends["token_embd"][self.token], (STREAMS, 1))
        for layer, w in enumerate(self.layers):
            for part, sublayer in (("attn", self.attention), ("ffn", self.moe)):
                pre, post, comb = self.mixes(streams, *(w[f"hc_{part}_{name}"] for name in ("fn", "scale", "base")))
                y = sublayer(layer, self.rms(pre @ streams) * w[f"{part}_norm"], p)
                streams = np.outer(post, y) + comb.T @ streams
        z = ends["output_hc_scale"] * (ends["output_hc_fn"] @ self.rms(streams.ravel())) + ends["output_hc_base"]
        pre = sigmoid(z) + self.keys["hyper_connection.epsilon"]
        return ends["output"] @ (self.rms(pre @ streams) * ends["output_norm"])


def network(model, decode=values_of, kv=None):
    kind = {"deepseek41": DeepSeek, "deepseek4": DeepSeekV4}.get(model.metadata["general.architecture"][1], Dense)
    return kind(model, decode, kv)
