"""JAX keys whose bits are the generator's hash of a counter.

On a CPU each use of JAX's own keys is a loop of several kernels, and compiling those for dropout
and the first weights would take longer than training a small model does.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.random import define_prng_impl

from igsm.data.integers.draws import Key


def _bits(words: Array, width: int, shape: tuple[int, ...]) -> Array:
    assert width == 32
    return Key(*words).bits(0, jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape))


def _fold_in(words: Array, data: Array | int) -> Array:
    # With the words swapped, so that no child is among its parent's bits.
    return Key(*words[::-1]).bits(
        0, 2 * jnp.expand_dims(data, -1) + jnp.arange(2, dtype=jnp.uint32)
    )


def _split(words: Array, shape: tuple[int, ...]) -> Array:
    return _fold_in(words, jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape))


_HASHED = define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: jnp.full(2, seed, jnp.uint32),
    split=_split,
    random_bits=_bits,
    fold_in=_fold_in,
    name="hashed",
)


def hashed_keys(words: jax.typing.ArrayLike) -> Array:
    """One key for each row of two random 32-bit words."""
    return jax.random.wrap_key_data(jnp.asarray(words), impl=_HASHED)
