"""Makes a run of a model that was trained or edited elsewhere."""

import jax
import jax.numpy as jnp
from etils import epath
from ml_collections import ConfigDict

from igsm.errors import UserError
from igsm.evaluation.sets import validate_eval
from igsm.runs import files
from igsm.runs.checkpoints import Saver
from igsm.runs.config import changed_values, describe, with_overrides
from igsm.runs.config.keys import default_config
from igsm.runs.config.pinned_code import code_keys, pinned_everywhere
from igsm.runs.config.settings import model_config
from igsm.runs.config.user_block import require_trust
from igsm.runs.lease import locked, require_empty
from igsm.runs.mesh import make_mesh
from igsm.runs.results import write_lines
from igsm.runs.run import Run
from igsm.runs.weights import model_shapes
from models import Transformer
from models.layout import leaf_name


def save_run(model: Transformer, config: ConfigDict, workdir: epath.PathLike) -> Run:
    """Stores `model` as step 1 of a new run, whose problems and settings are those of `config`.

    The run does not claim that `config` trained it, so its tokens and FLOPs are not known.
    """
    if not (isinstance(model, Transformer) and isinstance(config, ConfigDict)):
        raise UserError(
            "save_run takes a Transformer, as in Run.open(DIR).load().model, and then a config, "
            f"not {type(model).__name__} and {type(config).__name__}"
        )
    config = pinned_everywhere(without_training_code(config))
    require_trust(config)
    weights = _as_configured(model, config)
    config = with_overrides(config, {"train.init_from": "", "train.continue_from": ""})
    unknown = {"train.steps": 1, "imported.vocab_size": model.config.vocab_size}
    return write_run(weights, with_overrides(config, unknown), files.resolve(workdir), step=1)


def without_training_code(config: ConfigDict) -> ConfigDict:
    """A run that only holds weights has no use for a user's optimizer, loss or transform."""
    keys = [key for key in code_keys(config) if key != "model.block"]
    return with_overrides(config, {key: default_config()[key] for key in keys})


def write_run(model: Transformer, config: ConfigDict, path: epath.Path, step: int) -> Run:
    validate_eval(config)
    run = Run(path, config)
    require_empty(path)
    with locked(path):
        require_empty(path)
        run.checkpoints.mkdir()
        saver = Saver(run.checkpoints, config)
        try:
            saver.save(step, weights=model)
        finally:
            saver.close()
        write_lines(path / "metrics.jsonl", [{"step": step}])
        run.store_config()  # last, so that half a run is none
    return run


def _as_configured(model: Transformer, config: ConfigDict) -> Transformer:
    """In float32. The run will be loaded as the config's model, so it must be that one."""
    found, wanted = model.config.architecture(), model_config(config).architecture()
    if changes := changed_values(found, wanted):
        raise UserError(f"the model's {describe(changes)} as in the config")
    given, expected = (
        {leaf_name(path): jnp.shape(leaf) for path, leaf in jax.tree.leaves_with_path(tree)}
        for tree in (model, model_shapes(config, make_mesh()))
    )
    for name in given | expected:
        if given.get(name) != expected.get(name):
            raise UserError(
                f"the model's {name} has the shape {given.get(name)}, and the config's "
                f"{expected.get(name)}"
            )
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.float32), model)
