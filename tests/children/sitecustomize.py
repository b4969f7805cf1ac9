"""Loaded by the children of the two-process tests, to spare them minutes of compiling.

Only process 0 writes JAX's compilation cache, and on a CPU its entries do not serve process 1.
"""

from types import SimpleNamespace

from jax._src import compiler

compiler.distributed = SimpleNamespace(global_state=SimpleNamespace(process_id=0, client=None))
