"""Random geometries for make_model.py: any that a file may have, with a liking for awkward numbers."""

from dataclasses import replace

import make_model
from gguf_writer import FORMATS
from make_model import MICRO
from model_files import with_keys

PLAIN_TYPES = ["F32", "F16", "BF16"]


def some(rng, items, share):
    return tuple(item for item in items if rng.random() < share)


def schedule(rng):
    ratios, kv_sources, index_sources = [], [], []
    for layer in range(rng.randint(1, 7)):
        current = ratios[kv_sources[-1]] if kv_sources else None
        ratios.append(current if current and rng.random() < 0.55 else rng.choice([0, 1, 2]))
        if ratios[-1] and (ratios[-1] != current or rng.random() < 0.15):
            kv_sources.append(layer)
        if ratios[-1] and (layer in kv_sources or rng.random() < 0.5):
            index_sources.append(layer)
    pickers = [s for s in index_sources if all(ratios[later] == ratios[s] for later in index_sources if later > s)]
    return {
        "ratios": tuple(ratios),
        "kv_sources": tuple(kv_sources),
        "index_sources": tuple(index_sources),
        "candidate_source": rng.choice([-1, *pickers, *pickers[:-1] * 3]),
        "engram_layers": some(rng, range(len(ratios)), rng.choice([0, 0.2, 0.5])),
    }


def deepseek(rng, unit=1):
    """The rows of most matrices are whole multiples of `unit` values."""

    def size(low, high):
        return rng.randint(low, high) if unit == 1 else unit * rng.randint(1, max(2, 160 // unit))

    groups, experts, rope_dim = rng.randint(1, 3), rng.choice([1, 2, 5, 9, 33, 300]), 2 * rng.randint(1, 12)
    if unit > 1:
        experts = min(experts, 9)
    return replace(
        MICRO,
        **schedule(rng),
        vocab=rng.randint(280, 400),
        hidden=size(9, 72),
        heads=groups * rng.choice([1, 2, 3, 6]),
        head_dim=size(rope_dim + 2, 80),
        rope_dim=rope_dim,
        q_rank=size(5, 40),
        groups=groups,
        o_rank=size(3, 33),
        window=rng.choice([1, 2, rng.randint(3, 12), rng.randint(3, 40), rng.randint(13, 40)]),
        index_heads=rng.choice([1, 2, 3, 8, 17]),
        index_dim=rng.randint(rope_dim, 48),
        top_k=rng.choice([1, 2, rng.randint(3, 12), rng.randint(3, 35)]),
        candidate_blocks=rng.randint(1, 7),
        candidate_block_size=rng.randint(1, 9),
        experts=experts,
        experts_used=rng.randint(1, min(experts, 9)),
        expert_width=size(3, 8 if experts > 100 else 40),
        expert_scale=rng.choice([1, 1.5, 2.5]),
        clamp=rng.choice([1, 2.5, 10]),
        sinkhorn_iterations=rng.choice([1, 2, 3, 20]),
        ngram=rng.randint(2, 6),
        engram_heads=rng.randint(1, 3),
        engram_dim=size(1, 20),
        engram_buckets=rng.randint(2, 60),
        rope_base=rng.choice([100, 10000, 1e6]),
        compress_rope_base=rng.choice([500, 160000]),
        yarn_factor=rng.choice([1, 4, 16]),
        yarn_context=rng.choice([256, 2048, 65536]),
        shards=rng.choice([1, 2, 5]),
        unused_keys=rng.random() < 0.5,
    )


def deepseek4(rng, unit=1):
    ratios = tuple(rng.choice([0, 4, 4, 128]) for _ in range(rng.randint(1, 5)))
    shape = make_model.DeepSeekV4(**vars(deepseek(rng, unit)), hash_layers=rng.randint(0, len(ratios)))
    return replace(shape, ratios=ratios)


def dense(rng):
    arch, kv_heads = rng.choice(["llama", "qwen2", "qwen3"]), rng.randint(1, 3)
    heads = kv_heads * rng.choice([1, 2, 3, 7])
    head_dim = 2 * rng.randint(1, 40)
    if arch == "qwen2":  # its files do not say how wide a head is
        heads = min(heads, 3 * kv_heads)
    return make_model.Dense(
        arch,
        layers=rng.randint(1, 3),
        vocab=rng.randint(280, 400),
        hidden=heads * head_dim if arch == "qwen2" else rng.randint(9, 100),
        width=rng.randint(1, 100),
        heads=heads,
        kv_heads=kv_heads,
        head_dim=head_dim,
        rope_base=rng.choice([100, 10000, 1e6]),
    )


def with_types(model, rng, types):
    """Gives each matrix, the routers too, one of the types that its rows are whole blocks of."""

    def retype(tensor):
        if len(tensor.shape) == 1 or tensor.type == "I32" or "hc_" in tensor.name or "engram_gate" in tensor.name:
            return tensor
        fitting = [name for name in types if tensor.shape[0] % FORMATS[name].block == 0]
        return replace(tensor, type=rng.choice(PLAIN_TYPES if "gate_inp" in tensor.name else fitting))

    return replace(model, tensors=[retype(tensor) for tensor in model.tensors])


def with_other_habits(model, shape, rng):
    """What converters and later checkpoints may do differently, and make_model.py has no field for."""
    layers = len(shape.ratios)
    keys = {
        "expert_weights_norm": ("?", rng.random() < 0.7),
        "swiglu_clamp_exp": ("f", [rng.choice([0, 1, shape.clamp]) for _ in range(layers)]),
        "swiglu_clamp_shexp": ("f", [rng.choice([0, 1, shape.clamp]) for _ in range(layers)]),
        "attention.layer_norm_rms_epsilon": ("f", rng.choice([1e-20, 1e-2])),
        "hyper_connection.epsilon": ("f", rng.choice([1e-6, 1e-2])),
        "rope.scaling.yarn_beta_fast": ("f", rng.choice([32, 8])),
        "rope.scaling.yarn_beta_slow": ("f", rng.choice([1, 4])),
        "attention.sliding_window": (rng.choice("HiQ"), shape.window),
    }
    tensors = [
        replace(t, shape=(t.shape[0], shape.o_rank, shape.groups)) if "output_a" in t.name and rng.random() < 0.5 else t
        for t in model.tensors
    ]
    return replace(with_keys(model, keys), tensors=tensors)


def random_model(rng, family):
    shape = family(rng)
    print(shape)  # pytest shows it if the test fails
    model = with_types(shape.build(rng.randrange(1 << 32)), rng, PLAIN_TYPES)
    return model if family is dense else with_other_habits(model, shape, rng)
