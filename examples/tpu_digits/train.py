"""Trains a small classifier of handwritten digits, with each batch spread over the devices of one host."""

import argparse
import json
from pathlib import Path

import flax.linen as nn
import jax
import optax
from flax import serialization
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from sklearn.datasets import load_digits

TRAINING_IMAGES = 1536


def main(out: Path, steps: int) -> None:
    images, labels = load_digits(return_X_y=True)
    images = images / 16
    spread = NamedSharding(Mesh(jax.local_devices(), "batch"), PartitionSpec("batch"))
    batch = jax.device_put((images[:TRAINING_IMAGES], labels[:TRAINING_IMAGES]), spread)

    model, optimizer = nn.Sequential([nn.Dense(64), nn.relu, nn.Dense(10)]), optax.adam(0.01)
    weights = model.init(jax.random.key(0), images[:1])
    state = optimizer.init(weights)

    def loss_of(weights, images, labels):
        return optax.softmax_cross_entropy_with_integer_labels(model.apply(weights, images), labels).mean()

    @jax.jit
    def step(weights, state, batch):
        loss, gradients = jax.value_and_grad(loss_of)(weights, *batch)
        updates, state = optimizer.update(gradients, state)
        return optax.apply_updates(weights, updates), state, loss

    for number in range(steps):
        weights, state, loss = jax.block_until_ready(step(weights, state, batch))
        if number % 20 == 0:
            print(f"step {number}: loss {loss:.3f}")

    guesses = model.apply(weights, images[TRAINING_IMAGES:]).argmax(axis=1)
    accuracy = float((guesses == labels[TRAINING_IMAGES:]).mean())
    print(f"{accuracy:.1%} of the held-out digits are read correctly")
    out.mkdir(parents=True, exist_ok=True)
    (out / "weights.msgpack").write_bytes(serialization.to_bytes(weights))
    facts = {"accuracy": accuracy, "jax": jax.__version__, "devices": jax.local_device_count()}
    (out / "metrics.json").write_text(json.dumps(facts))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--steps", type=int, default=100)
    main(**vars(parser.parse_args()))
