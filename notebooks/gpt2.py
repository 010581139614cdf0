"""GPT-2's forward pass, over weights named as in Hugging Face's checkpoints."""

import jax
import jax.numpy as jnp

HEAD_SIZE = 64


def _dense(weights, name, x):
    return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]


def _norm(weights, name, x):
    return jax.nn.standardize(x, epsilon=1e-5, algorithm="stable") * weights[f"{name}.weight"] + weights[f"{name}.bias"]


def _block(weights, name, x):
    mixed = _dense(weights, f"{name}.attn.c_attn", _norm(weights, f"{name}.ln_1", x))
    query, key, value = (part.reshape(len(x), -1, HEAD_SIZE) for part in jnp.split(mixed, 3, axis=-1))
    attended = jax.nn.dot_product_attention(query, key, value, is_causal=True).reshape(x.shape)
    x += _dense(weights, f"{name}.attn.c_proj", attended)
    hidden = jax.nn.gelu(_dense(weights, f"{name}.mlp.c_fc", _norm(weights, f"{name}.ln_2", x)))
    return x + _dense(weights, f"{name}.mlp.c_proj", hidden)


@jax.jit
def logits(weights, tokens):
    """For each position of one sequence, the scores of the next token."""
    x = weights["wte.weight"][tokens] + weights["wpe.weight"][: len(tokens)]
    for layer in range(sum(name.endswith("ln_1.bias") for name in weights)):
        x = _block(weights, f"h.{layer}", x)
    return _norm(weights, "ln_f", x) @ weights["wte.weight"].T


def loss(weights, tokens):
    scores = jax.nn.log_softmax(logits(weights, tokens)[:-1])
    return -jnp.take_along_axis(scores, tokens[1:, None], axis=1).mean()
