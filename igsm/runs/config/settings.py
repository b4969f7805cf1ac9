"""Derives the problem set, the model and the cost from a config, and validates it."""

from ml_collections import ConfigDict

from igsm.data import ProblemSet, World
from igsm.data.text.vocabulary import vocabulary
from igsm.errors import UserError
from igsm.runs.config import user_block, user_names
from igsm.runs.config.allowed import ROW_LIMIT, require_allowed
from igsm.runs.config.pinned_files import BUILT_IN, FUNCTION_KEYS
from models import ModelConfig
from models.config import RotaryStretch

MOST_UNROLLED = 64  # layers, unless a config says: compile time grows with each
LEARNED_POSITIONS = 4096  # unless a config says: enough to evaluate and probe med and hard


def problem_set(config: ConfigDict) -> ProblemSet:
    """The problems that a run trains on."""
    data = config.data
    world = World(
        modulus=data.modulus,
        hierarchies=data.hierarchies,
        category_size=data.category_size,
        ordered_letters=data.ordered_letters,
        ordered_names=data.ordered_names,
        tokens=data.tokens,
        lexicon=user_names.lexicon(config),
    )
    return ProblemSet(
        max_op=data.max_op,
        max_ip=data.max_ip,
        exact_op=data.exact_op,
        split="train",
        format=data.format,
        reask=data.reask,
        retry_rate=data.retry_rate,
        retry_weak=data.retry_weak,
        uniform_op=data.uniform_op,
        world=world,
        min_op=data.min_op,
        min_ip=data.min_ip,
        op_weights=data.op_weights,
        answer_only=data.answer_only,
    )


def model_config(config: ConfigDict) -> ModelConfig:
    """The run's model. Its `parameters()` counts the weights."""
    return user_block.with_users_block(config, _model_of_our_blocks(config))


def _model_of_our_blocks(config: ConfigDict) -> ModelConfig:
    options, stretch = config.model.to_dict() | {"block": None}, config.model.rotary_stretch
    if stretch and (len(stretch) != 4 or any(isinstance(x, str) or not x > 0 for x in stretch)):
        raise UserError(
            "model.rotary_stretch must be four numbers above 0: factor,few,many,context"
        )
    options["rotary_stretch"] = RotaryStretch(*stretch) if stretch else None
    if options["unroll"] is None:
        options["unroll"] = options["layers"] * options["loops"] <= MOST_UNROLLED
    if options["positions"] == "learned" and not options["max_positions"]:
        options["max_positions"] = max(config.data.context, LEARNED_POSITIONS)
    size = config.imported.vocab_size or vocabulary(problem_set(config).world).size
    try:
        return ModelConfig(vocab_size=size, **options)
    except ValueError as error:
        raise UserError(f"model.{error}") from None


def require_positions(config: ConfigDict, tokens: int, work: str) -> None:
    """JAX would take a learned position that is past the table for the last one."""
    model = _model_of_our_blocks(config)
    if model.positions == "learned" and tokens > model.max_positions:
        raise UserError(
            f"{work} needs {tokens} positions, and model.max_positions is {model.max_positions}"
        )


def depth_of(config: ConfigDict) -> int:
    return _model_of_our_blocks(config).depth


def last_step(config: ConfigDict) -> int:
    """Where training ends or pauses."""
    return min(config.train.stop_at or config.train.steps, config.train.steps)


def decay_start(config: ConfigDict) -> int:
    """The last step before a `wsd` run's decay, which a longer run shares. 0 under a cosine."""
    train = config.train
    return train.steps - round(train.decay_share * train.steps) if train.schedule == "wsd" else 0


def training_tokens(config: ConfigDict) -> int:
    return config.train.steps * config.train.batch_size * config.data.context


def training_flops(config: ConfigDict) -> int:
    """0 for an imported model, whose training is not known."""
    if config.imported.vocab_size:
        return 0
    return training_tokens(config) * model_config(config).flops_per_token(config.data.context)


def _check_what_data_keys_need(config: ConfigDict) -> None:
    if any(config.imported.values()):
        raise UserError(
            "the `imported` keys are for `igsm import` and save_run to set; such a run is not "
            "trained. To train from its weights, give a preset's config with train.init_from"
        )
    if config.data.questions > 1 and config.data.format != "pq":
        raise UserError("data.questions above 1 needs data.format=pq: the statements come first")
    if config.data.targets == "valid" and not problem_set(config).world.kind.is_plan:
        raise UserError("data.targets=valid needs data.tokens=plan")
    if config.model.embedding == "summed" and not problem_set(config).world.has_token_per_use:
        raise UserError("model.embedding=summed needs data.tokens=plan or uses")


def _check_users_functions(config: ConfigDict) -> None:
    for key in FUNCTION_KEYS:
        if config[key] not in BUILT_IN[key] and ":" not in str(config[key]):
            choices = "".join(f"{name}, " for name in BUILT_IN[key] if name)
            raise UserError(
                f"{key} must be {choices and f'one of {choices}or '}a function of yours, as "
                f"FILE.py:name, not {config[key]!r}"
            )
    if config.data.transform and config.data.targets == "valid":
        raise UserError(
            "data.targets=valid would train on the steps as they were before data.transform; "
            "give data.targets=drawn"
        )


def validate(config: ConfigDict) -> None:
    """Raises UserError for a value of `seed`, `data`, `model`, `train` or `mesh` that is wrong
    whatever the devices."""
    require_allowed(config, ("seed", "data", "model", "train", "mesh"))
    _check_what_data_keys_need(config)
    _check_users_functions(config)
    require_positions(config, config.data.context, "data.context")
    model, train = _model_of_our_blocks(config), config.train
    if not config.data.rows and train.steps * train.batch_size > ROW_LIMIT:
        raise UserError(f"train.steps times train.batch_size must be at most {ROW_LIMIT:,} rows")
    if train.batch_size % train.microbatches:
        raise UserError(
            f"train.microbatches={train.microbatches} must divide "
            f"train.batch_size={train.batch_size}"
        )
    if model.width % config.mesh.fsdp:
        sizes = [n for n in range(1, min(model.width, 2**16) + 1) if model.width % n == 0]
        raise UserError(
            f"mesh.fsdp={config.mesh.fsdp} does not divide the model's width of {model.width}; "
            f"these do: {', '.join(map(str, sizes))}"
        )
