"""Matrix products, in the form that each platform's compiler does fastest.

A CPU's has a fast kernel only for a product that sums over the last axis of its left side, and
uses bfloat16 instructions only if the result is float32. The gradients that JAX derives are of
neither form, so they are written out here.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero
from jax.lax import optimization_barrier

from models.config import precision_of
from models.platform import platform

# cuDNN's attention has a primitive of its own. Splash attention is a Pallas call, and names the
# part of its results that it needs.
_PRODUCTS = ("dot_general", "dot_product_attention_fwd_wrapper", "pallas_call", "name")


def is_product(primitive: Any, *_: Any, **__: Any) -> bool:
    """A policy for `jax.checkpoint`: keep what products and fused attention give."""
    return primitive.name in _PRODUCTS


def matmul(a_MK: Array, b_KN: Array, dtype: jax.typing.DTypeLike) -> Array:
    """`a @ b` as `dtype`. The two have one type, and the same leading axes."""
    if platform() != "cpu":
        precision = precision_of(a_MK.dtype)
        return jnp.matmul(a_MK, b_KN, precision=precision, preferred_element_type=dtype)
    if a_MK.dtype == jnp.float32:
        return _of_float32(a_MK, b_KN).astype(dtype)
    return _of_bfloat16(_row_major(a_MK), _row_major(b_KN)).astype(dtype)


def _product(left: Array, right: Array, axes: str = "...mk,...kn->...mn") -> Array:
    precision = precision_of(left.dtype)
    return jnp.einsum(axes, left, right, precision=precision, preferred_element_type=jnp.float32)


def _row_major(x: Array) -> Array:
    """The compiler takes a transposed array for a view, until it is reshaped."""
    return optimization_barrier(x.reshape(1, *x.shape)).reshape(x.shape)


def _transposed(x: Array) -> Array:
    """As a copy of its own, which the compiler neither folds into a product nor fuses."""
    return _row_major(optimization_barrier(x).mT)


def _transposes_a(a_MK: Array, b_KN: Array) -> bool:
    """For the gradient of `b`. Else the result's is transposed, as beside attention's tables."""
    return a_MK.ndim == 2 or a_MK.shape[-1] <= b_KN.shape[-1]


_of_float32 = jax.custom_jvp(lambda a_MK, b_KN: _product(a_MK, b_KN))


@functools.partial(_of_float32.defjvp, symbolic_zeros=True)
def _derivative(inputs: tuple[Array, Array], tangents: tuple[Any, Any]) -> tuple[Array, Array]:
    """`da @ b + a @ db`, put so that JAX derives the products of `_gradients` from it."""
    (a_MK, b_KN), (da_MK, db_KN) = inputs, tangents

    def along_b() -> Array:
        if _transposes_a(a_MK, b_KN):
            return _product(_transposed(a_MK), optimization_barrier(db_KN), "...km,...kn->...mn")
        return _transposed(_product(_transposed(db_KN), a_MK, "...nk,...mk->...nm"))

    terms = [] if isinstance(da_MK, SymbolicZero) else [_product(da_MK, b_KN)]
    terms += [] if isinstance(db_KN, SymbolicZero) else [along_b()]
    return _product(a_MK, b_KN), functools.reduce(jnp.add, terms)


# No forward derivative can round the result's gradient, so this rules out `jax.jvp`, as the fused
# attention of bfloat16 models does on an accelerator.
_of_bfloat16 = jax.custom_vjp(lambda a_MK, b_KN: _product(a_MK, b_KN))


def _gradients(inputs: tuple[Array, Array], g_MN: Array) -> tuple[Array, Array]:
    (a_MK, b_KN), g_MN = inputs, _row_major(g_MN.astype(jnp.bfloat16))
    if _transposes_a(a_MK, b_KN):
        db_KN = optimization_barrier(_product(_transposed(a_MK), g_MN))
    else:
        db_KN = _transposed(_product(_transposed(g_MN), a_MK))
    da_MK = _product(g_MN, b_KN, "...mn,...kn->...mk")
    return da_MK.astype(jnp.bfloat16), db_KN.astype(jnp.bfloat16)


_of_bfloat16.defvjp(lambda a_MK, b_KN: (_product(a_MK, b_KN), (a_MK, b_KN)), _gradients)
