"""Loads a Hugging Face model from safetensors. It needs the extra `hf`, and no PyTorch."""

import dataclasses
import functools
import glob
import json
import os
import re
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import huggingface_hub
import jax
import jax.numpy as jnp
import numpy as np
import safetensors
from jax.sharding import Mesh

from models.config import ModelConfig
from models.config_json import PretrainedError, Settings, config_of
from models.families import FAMILIES, Family, stored_name
from models.layout import laid_out, leaf_name
from models.rotary import rotary_speeds
from models.transformer import Transformer

__all__ = ["PretrainedError", "load_pretrained"]

_WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"
_PREFIX = re.compile(r"^(?:transformer|model|gpt_neox)\.")
_LAYER = re.compile(r"(?:h|layers)\.(\d+)\.")
_HEAD, _POSITIONS = "lm_head.weight", "wpe.weight"
_ROTARY_SPEEDS = re.compile(r".*\binv_freq")

Tensors = dict[str, Callable[[], np.ndarray]]  # what reads each, by its short name


def model_folder(name: str | os.PathLike, *files: str, subfolder: str = "") -> Path:
    """The folder `name`, or one with those files of the hub's model of that name."""
    if (folder := Path(name).expanduser()).is_dir():
        return folder / subfolder
    patterns = [glob.escape(Path(subfolder, file).as_posix()) for file in files]
    try:
        folder = Path(huggingface_hub.snapshot_download(str(name), allow_patterns=patterns))
    except (OSError, ValueError) as error:
        cause = str(error).strip().splitlines()[0]
        raise PretrainedError(f"{name} is no folder, and the hub refused it: {cause}") from error
    return folder / subfolder


def read_json(file: Path) -> dict[str, Any]:
    """Empty if there is no such file."""
    try:
        content = json.loads(file.read_bytes()) if file.exists() else {}
    except (OSError, ValueError) as error:
        raise PretrainedError(f"{file} is damaged: {error}") from error
    if not isinstance(content, dict):
        raise PretrainedError(f"{file} is damaged: it must hold one JSON object")
    return content


def end_tokens(name: str | os.PathLike, subfolder: str = "") -> list[list[int]]:
    """The ids that end a text by generation_config.json, and those by config.json."""
    files, found = ("generation_config.json", "config.json"), []
    folder = model_folder(name, *files, subfolder=subfolder)
    for file in files:
        given = read_json(folder / file).get("eos_token_id")
        ids = given if isinstance(given, list) else [] if given is None else [given]
        if any(type(each) is not int for each in ids):
            raise PretrainedError(f"eos_token_id in {folder / file} must be ids, not {given!r}")
        found.append(ids)
    return found


def load_pretrained(
    name: str | os.PathLike,
    mesh: Mesh | None = None,
    dtype: str = "float32",
    *,
    subfolder: str = "",
) -> Transformer:
    """A GPT-2, GPT-NeoX, Llama or Qwen2 model, by its name on the hub or its folder.

    The weights are held in `dtype`, and split over the mesh's axis `fsdp`. Each process reads them
    a layer at a time. Without a mesh they are on the first device.
    """
    # The config comes first, so that a refusal costs no download of weights.
    folder = model_folder(name, "config.json", "adapter_config.json", subfolder=subfolder)
    where, file = str(Path(name, subfolder)), folder / "config.json"
    if (folder / "adapter_config.json").exists():
        raise PretrainedError(f"{where} has an adapter_config.json; merge the adapter first")
    if not file.exists():
        raise PretrainedError(f"{where} has no config.json; name the subfolder that holds it")
    settings = read_json(file)
    try:
        config = config_of(settings)
    except KeyError as error:
        raise PretrainedError(f"{file} lacks the key {error}") from None
    except (ValueError, TypeError, AttributeError) as error:
        raise PretrainedError(f"cannot load {where} by its config.json: {error}") from error

    family, tensors = FAMILIES[settings["model_type"]], _tensors(name, subfolder)
    config = _with_output_layer(dataclasses.replace(config, dtype=dtype), family, tensors)
    if settings["model_type"] == "gpt2":
        config = _with_gpt2_positions(config, settings, tensors, where)
    shapes = jax.eval_shape(lambda: Transformer(config, jax.random.key(0)))
    _require_same_tensors(shapes, family, tensors, where)

    def weight_of(leaf: str, layer: int) -> np.ndarray:
        return family.weight(config, leaf, tensors[_tensor_name(family, leaf, layer)]())

    shapes = laid_out(shapes, mesh or Mesh(jax.devices()[:1], ("fsdp",)))
    return jax.tree.map_with_path(functools.partial(_load, weight_of, dtype), shapes)


def _short_name(key: str) -> str:
    """The same whether the model was saved with its output layer or without."""
    return _PREFIX.sub("", key).replace("embed_out.", "lm_head.")


def _tensor_name(family: Family, leaf: str, layer: int = 0) -> str:
    return _short_name(stored_name(family.modules, leaf, layer))


def _with_output_layer(config: ModelConfig, family: Family, tensors: Tensors) -> ModelConfig:
    """As in transformers, a stored one overrules "tied". A mere copy is taken out of `tensors`."""
    if not config.tied or _HEAD not in tensors:
        return config
    embedding = tensors.setdefault(_tensor_name(family, "embedding"), tensors[_HEAD])
    if not np.array_equal(embedding(), tensors[_HEAD]()):
        return dataclasses.replace(config, tied=False)
    del tensors[_HEAD]
    return config


def _with_gpt2_positions(
    config: ModelConfig, settings: Settings, tensors: Tensors, where: str
) -> ModelConfig:
    """A rotary GPT-2 stores a table of zeros and its speeds. They are taken out of `tensors`."""
    has_table = _POSITIONS in tensors and tensors[_POSITIONS]().any()
    if config.positions == "learned":
        if not has_table and "rope_theta" not in settings:
            raise PretrainedError(
                f"{where} has no positions in {_POSITIONS}; add rope_theta to its config.json: "
                "the base if they are rotary, or null if it has none"
            )
        if _POSITIONS not in tensors:
            return dataclasses.replace(config, positions="none", max_positions=0)
        return config
    if has_table:
        raise PretrainedError(
            f"{where} has both rope_theta and learned positions in {_POSITIONS}, which is not "
            "supported; if its code uses only one of them, remove the other"
        )
    tensors.pop(_POSITIONS, None)
    names = list(filter(_ROTARY_SPEEDS.fullmatch, tensors))
    stored = [tensors.pop(name)().astype(np.float32) for name in names]
    # Its code turns by the stored speeds, so it was trained with any rounding that they have.
    for dtype in ("float32", "bfloat16", "float16"):
        speeds = rotary_speeds(rounded := dataclasses.replace(config, rotary_dtype=dtype))
        if all(x.shape == speeds.shape and np.allclose(x, speeds, 1e-5, 0) for x in stored):
            return rounded
    raise PretrainedError(
        f"{names[0]} in {where} does not turn whole heads by rope_theta={config.rotary_base}"
    )


def _require_same_tensors(
    shapes: Transformer, family: Family, tensors: Tensors, where: str
) -> None:
    layers = shapes.config.layers
    stored = [int(found[1]) + 1 for key in tensors if (found := _LAYER.match(key))]
    if max(stored, default=layers) != layers:
        raise PretrainedError(
            f"the weights in {where} have {max(stored)} layers, and config.json says {layers}"
        )
    leaves = [leaf_name(path) for path, _ in jax.tree.leaves_with_path(shapes)]
    used = {_tensor_name(family, name, layer) for name in leaves for layer in range(layers)}
    if missing := used - tensors.keys():
        raise PretrainedError(f"{where} lacks the weight {min(missing)}")
    if unused := [key for key in tensors.keys() - used if not re.fullmatch(family.buffers, key)]:
        others = f" and {len(unused) - 1} more" if unused[1:] else ""
        raise PretrainedError(
            f"{where} has the weight {min(unused)}{others}, which would go unused: the model that "
            "its config.json describes has no such part"
        )


def _weight_files(name: str | os.PathLike, subfolder: str) -> dict[Path, set[str]]:
    """Each file, with the tensors that the index takes from another. No other file is ever read."""
    fetch = functools.partial(model_folder, name, subfolder=subfolder)
    folder = fetch(_INDEX, "config.json")  # the hub warns when no file matches
    if not (folder / _INDEX).exists():
        if not (path := fetch(_WEIGHTS) / _WEIGHTS).exists():
            raise PretrainedError(
                f"{Path(name, subfolder)} has no {_WEIGHTS} or {_INDEX}; other formats are not read"
            )
        return {path: set()}
    if (folder / _WEIGHTS).exists() and Path(name).expanduser().is_dir():
        warnings.warn(
            f"{name} has both {_INDEX} and {_WEIGHTS}; the index is followed", stacklevel=4
        )
    try:
        places = dict(json.loads((folder / _INDEX).read_bytes())["weight_map"])
        shards = sorted({Path(shard).name for shard in places.values()})
    except (ValueError, KeyError, TypeError) as error:
        raise PretrainedError(f"{folder / _INDEX} is damaged: it needs a weight_map") from error
    folder = fetch(*shards)
    return {folder / x: {key for key in places if Path(places[key]).name != x} for x in shards}


def _tensors(name: str | os.PathLike, subfolder: str) -> Tensors:
    def read(path: Path, file: Any, key: str) -> np.ndarray:
        if (kind := file.get_slice(key).get_dtype()) not in ("F64", "F32", "F16", "BF16"):
            raise PretrainedError(f"{key} in {path} is {kind}; use the unquantized model")
        return file.get_tensor(key)

    tensors: Tensors = {}
    for path, elsewhere in _weight_files(name, subfolder).items():
        try:
            file = safetensors.safe_open(path, "numpy")
        except (safetensors.SafetensorError, FileNotFoundError) as error:
            raise PretrainedError(f"{path} is damaged or missing: {error}") from error
        for key in sorted(set(file.keys()) - elsewhere):
            if _short_name(key) in tensors:
                raise PretrainedError(f"{key} in {path} is a second {_short_name(key)}")
            tensors[_short_name(key)] = functools.partial(read, path, file, key)
    return tensors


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
