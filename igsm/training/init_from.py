"""`train.init_from`: finds the checkpoint, and works out what a run inherits from it."""

import dataclasses

import jax
from etils import epath
from jax.sharding import Mesh
from ml_collections import ConfigDict

from igsm.data.text.vocabulary import lexicon_of
from igsm.errors import UserError
from igsm.runs import files
from igsm.runs.cells import CELL
from igsm.runs.config import changed_values, describe, differences, fingerprint
from igsm.runs.config.allowed import ROW_LIMIT
from igsm.runs.config.settings import model_config, problem_set
from igsm.runs.lease import locked
from igsm.runs.mesh.processes import on_main
from igsm.runs.run import Origin, Run
from igsm.runs.weights import model_shapes
from models import Transformer


def find_source(config: ConfigDict, where: str = "") -> tuple[Run, int | None]:
    """The run and the step of `train.init_from`, or of `where` it lies, if its weights fit."""
    path, step = _path_and_step(where or config.train.init_from)
    try:
        source = Run.open(path)
        if config.train.init_from.startswith(CELL):
            step = source.config.train.steps
        on_main(lambda: source.find_step(step))
    except UserError as error:
        raise UserError(f"train.init_from: {error}") from error
    require_same_model(source.config, config)
    return source, step


def require_same_model(source: ConfigDict, config: ConfigDict) -> None:
    found, wanted = _meaning_of_weights(source), _meaning_of_weights(config)
    if changes := changed_values(found, wanted):
        raise UserError(f"train.init_from names another model, whose {describe(changes)}")


def inherit(config: ConfigDict, mesh: Mesh, where: str = "") -> tuple[Transformer, Origin]:
    """The first weights, and the record of where they are from. All processes must call it."""
    source, step = find_source(config, where)
    step, identity, model = source.load(mesh, step)  # its block, if any, is this config's
    fixed, before = source.config.data.rows, source.origin
    rows = max(before.rows, before.first_row + (fixed or step * source.config.train.batch_size))
    # From one fixed set to another, new rows would be more data than the config says.
    first_row = before.first_row if fixed and config.data.rows else rows
    if first_row + (config.data.rows or config.train.steps * config.train.batch_size) > ROW_LIMIT:
        raise UserError(f"train.init_from: with its source, the run has over {ROW_LIMIT:,} rows")
    # This run's dropout and precision go with the other's weights.
    model = jax.tree.unflatten(
        jax.tree.structure(model_shapes(config, mesh)), jax.tree.leaves(model)
    )
    origin = Origin(step, identity, source.flops(step), rows, first_row, source.tokens(step))
    is_cell = config.train.init_from.startswith(CELL)
    return model, origin._replace(recipe=_recipe(source, config) if is_cell else "")


def _recipe(source: Run, config: ConfigDict) -> str:
    """The same for cells whose sources differ only in shape and seed, which a report compares."""
    changes = differences(source.config, config).items()
    own = [f"{key}={old}" for key, (old, _) in changes if key not in ("seed", "train.init_from")]
    before = source.origin.recipe or source.origin.checkpoint[:8]
    return f"a cell with {', '.join(own) or 'these keys'}" + f", after {before}" * bool(before)


def shared_copy(config: ConfigDict, folder: epath.Path) -> str:
    """A copy of the source's weights, made once in `folder`, for all the cells of a sweep.

    The source may be trained further meanwhile, and remove that checkpoint. All processes must
    call it.
    """
    copy = folder / fingerprint({"init_from": config.train.init_from})
    if not on_main((copy / "config.json").exists):
        source, step = find_source(config)
        on_main(lambda: _copy_run(source, step, copy))
    on_main(lambda: _require_same_source(config, Run.open(copy)))
    return str(copy)


def _require_same_source(config: ConfigDict, copy: Run) -> None:
    path, step = _path_and_step(config.train.init_from)[0], copy.find_step()
    if (path / "config.json").exists() and not Run.open(path).owns(step, copy.checkpoint_id(step)):
        raise UserError(
            f"train.init_from: {path} has been trained anew since this sweep took its step {step}; "
            f"to start from the new one, remove {copy.path}"
        )


def _path_and_step(text: str) -> tuple[epath.Path, int | None]:
    path = files.resolve(text)
    if path.parent.name == "checkpoints" and path.name.isdecimal():
        return path.parent.parent, int(path.name)
    return path, None


def _copy_run(source: Run, step: int | None, copy: epath.Path) -> None:
    def copy_file(file: epath.Path) -> None:
        files.write_atomically(copy / file.relative_to(source.path), file.read_bytes())

    def copy_tree(path: epath.Path) -> None:
        for each in path.iterdir():
            if each.name != "optimizer":
                (copy_tree if each.is_dir() else copy_file)(each)

    with locked(copy):
        if (copy / "config.json").exists():  # another sweep came first
            return
        if (copy / "checkpoints").exists():  # a kill left it
            (copy / "checkpoints").rmtree()
        step = source.find_step(step)
        try:
            copy_tree(source.checkpoints / str(step))
            source.checkpoint_id(step)  # a live trainer may have removed it meanwhile
        except (FileNotFoundError, UserError) as error:
            raise UserError(f"train.init_from: could not copy step {step}: {error}") from error
        for name in ("vocabulary.json", "config.json"):  # last, so that half a copy is no run
            if (source.path / name).exists():
                copy_file(source.path / name)


def _meaning_of_weights(config: ConfigDict) -> dict[str, object]:
    model, world = model_config(config), dataclasses.asdict(problem_set(config).world)
    del world["ordered_letters"]  # the only part of a world that leaves its token ids alone
    world["retry_rate above 0, which adds a token,"] = world.pop("back_token")
    world["lexicon"] = fingerprint(lexicon_of(problem_set(config).world))
    return {
        "imported.tokenizer": config.imported.tokenizer,
        **{f"model.{key}": value for key, value in model.architecture().items()},
        **{f"data.{key}": value for key, value in world.items()},
    }
