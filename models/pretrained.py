"""Loads a Hugging Face model from safetensors. It needs the extra `hf`, and no PyTorch."""

import dataclasses
import functools
import json
import os
import re
import warnings
from collections.abc import Callable
from pathlib import Path

import huggingface_hub
import jax
import jax.numpy as jnp
import numpy as np
import safetensors
from jax.sharding import Mesh

from models.families import PretrainedError, Read, family_of
from models.layout import laid_out, leaf_name
from models.transformer import Transformer

__all__ = ["PretrainedError", "load_pretrained"]

_WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"
_PREFIX = re.compile(r"^(?:transformer|model|gpt_neox)\.")
_LAYER = re.compile(r"(?:h|layers)\.(\d+)\.")


def model_folder(name: str | os.PathLike, *files: str) -> Path:
    """The folder `name`, or one with those files of the hub's model of that name."""
    if (folder := Path(name).expanduser()).is_dir():
        return folder
    try:
        return Path(huggingface_hub.snapshot_download(str(name), allow_patterns=list(files)))
    except (OSError, ValueError) as error:
        cause = str(error).strip().splitlines()[0]
        raise PretrainedError(f"{name} is no folder, and the hub refused it: {cause}") from error


def load_pretrained(
    name: str | os.PathLike, mesh: Mesh | None = None, dtype: str = "float32"
) -> Transformer:
    """A GPT-2, GPT-NeoX, Llama or Qwen2 model, by its name on the hub or its folder.

    The weights are held in `dtype`, and split over the mesh's axis `fsdp`. Each process reads them
    a layer at a time. Without a mesh they are on the first device.
    """
    # The config comes first, so that a refusal costs no download of weights.
    file = model_folder(name, "config.json") / "config.json"
    try:
        settings = json.loads(file.read_bytes())
        family = family_of(settings)
        config = family.config(settings)
    except KeyError as error:
        raise PretrainedError(f"{file} lacks the key {error}") from None
    except (OSError, ValueError, TypeError, AttributeError) as error:
        raise PretrainedError(f"cannot load {name} by its config.json: {error}") from error

    config = dataclasses.replace(config, dtype=dtype)
    read = _reader(name, config.layers)
    weight_of = functools.partial(family.weight, config, read)
    shapes = jax.eval_shape(lambda: Transformer(config, jax.random.key(0)))
    shapes = laid_out(shapes, mesh or Mesh(jax.devices()[:1], ("fsdp",)))
    return jax.tree.map_with_path(functools.partial(_load, weight_of, dtype), shapes)


def _weight_files(name: str | os.PathLike) -> dict[Path, set[str] | None]:
    """Each file, with the tensors that the index takes from it. No other file is ever read."""
    folder = model_folder(name, _INDEX)
    if not (folder / _INDEX).exists():
        if not (path := model_folder(name, _WEIGHTS) / _WEIGHTS).exists():
            raise PretrainedError(
                f"{name} has no {_WEIGHTS} or {_INDEX}; other formats are not read"
            )
        return {path: None}
    if (folder / _WEIGHTS).exists() and Path(name).expanduser().is_dir():
        warnings.warn(
            f"{name} has both {_INDEX} and {_WEIGHTS}; the index is followed", stacklevel=3
        )
    try:
        places = dict(json.loads((folder / _INDEX).read_bytes())["weight_map"])
        shards = sorted({Path(shard).name for shard in places.values()})
    except (ValueError, KeyError, TypeError) as error:
        raise PretrainedError(f"{folder / _INDEX} is damaged: it needs a weight_map") from error
    folder = model_folder(name, *shards)
    return {folder / x: {key for key in places if Path(places[key]).name == x} for x in shards}


def _reader(folder: str | os.PathLike, layers: int) -> Read:
    holders = {}
    for path, wanted in _weight_files(folder).items():
        try:
            file = safetensors.safe_open(path, "numpy")
        except (safetensors.SafetensorError, FileNotFoundError) as error:
            raise PretrainedError(f"{path} is damaged or missing: {error}") from error
        for key in set(file.keys()) & (wanted or set(file.keys())):
            holders[_PREFIX.sub("", key).replace("embed_out.", "lm_head.")] = (file, key)
    stored = [int(found[1]) + 1 for key in holders if (found := _LAYER.match(key))]
    if max(stored, default=layers) != layers:
        raise PretrainedError(
            f"the weights in {folder} have {max(stored)} layers, and config.json says {layers}"
        )

    def read(name: str) -> np.ndarray:
        if name not in holders:
            raise PretrainedError(f"{folder} lacks the weight {name}")
        file, key = holders[name]
        return file.get_tensor(key)

    return read


def _load(
    weight_of: Callable[[str, int], np.ndarray],
    dtype: str,
    path: jax.tree_util.KeyPath,
    like: jax.ShapeDtypeStruct,
) -> jax.Array:
    name = leaf_name(path)
    stacked = name.startswith("blocks.")

    def part(layer: int, index: tuple[slice, ...]) -> np.ndarray:
        weight = weight_of(name, layer)
        if weight.shape != like.shape[stacked:]:
            raise PretrainedError(
                f"{name} has the shape {weight.shape}, and config.json says {like.shape[stacked:]}"
            )
        return weight[index].astype(jnp.dtype(dtype))

    def shard(index: tuple[slice, ...] | None) -> np.ndarray:
        assert index is not None
        if not stacked:
            return part(0, index)
        return np.stack([part(layer, index[1:]) for layer in range(like.shape[0])])

    return jax.make_array_from_callback(like.shape, like.sharding, shard)
