"""Does depth matter more than width? Sweeps from the paper's size down to two CPU cores."""

from ml_collections import ConfigDict

from igsm.errors import UserError
from igsm.runs.config import load_config
from igsm.sweep import Cell, Sweep, axis, grid, ladder, matched_shape

# The heads of Figure 9's two sizes, by depth.
PAPER_HEADS = {4: (21, 30), 8: (15, 21), 12: (12, 17), 16: (10, 15), 20: (9, 13)}
PAPER_SHAPES = {
    f"{layers}-{heads}": {"model.layers": layers, "model.heads": heads}
    for layers, sizes in PAPER_HEADS.items()
    for heads in sizes
}

# Layers, heads and MLP width: three models with 491,520 weights in their matrices, one with twice.
PLANNING_SHAPES = {
    "8-layers": (8, 3, 128),
    "2-layers-double": (2, 6, 896),
    "4-layers": (4, 4, 224),
    "2-layers": (2, 5, 448),
}
MAIN_PAIR = {name: PLANNING_SHAPES[name] for name in ("8-layers", "2-layers-double")}
WHOLE_RATES = {"8-layers": 0.01, "2-layers-double": 0.005}  # the best of `whole_rates`
LADDER_STEPS = (8_000, 16_000, 32_000)
RATES = axis("train.learning_rate", (0.005, 0.01, 0.02))
_SMALL_MODEL_RATE = 5e13  # FLOP/s: models this small keep an H100 far from its peak
_CORE_RATE = 4e10  # one core's FLOP/s, from the time of `planning` in docs/sweeps.md


def _for_cpus(cells: list[Cell], *tasks: str) -> Sweep:
    return Sweep(cells, tasks, _SMALL_MODEL_RATE, _CORE_RATE)


def paper() -> Sweep:
    """Figure 9: ten shapes, med and hard, `pq` and `qp`, two seeds."""
    families = {name: load_config(name) for name in ("med", "hard")}
    for config in families.values():
        # For accuracy over training: four checkpoints on every set, and a cheap curve between.
        steps = config.train.steps
        config.train.update(keep_every=steps // 4, keep_last=1, eval_every=steps // 20)
    formats = {name: {"data.format": name} for name in ("pq", "qp")}
    cells = grid(families, formats, PAPER_SHAPES, axis("seed", (0, 1)))
    return Sweep(cells, tasks=("accuracy", "layers", "probes", "mistakes"))


def weekend() -> Sweep:
    """Figure 9 for med `pq` with one seed, and Figure 10 from shorter V-probes than the paper's.

    The cells have the names that they have in `paper`, which can go on in the same directory.
    """
    config = load_config("med")
    config.train.update(keep_last=1, eval_every=config.train.steps // 20)
    config.probe.update(steps=20_000, patience=4_000)
    return Sweep(grid({"med_pq": config}, PAPER_SHAPES, axis("seed", (0,))))


def gpu() -> Sweep:
    """As `whole`, with more distractors: three depths of one size, and 2 layers of twice that."""
    config = load_config("whole")
    config.data.update(max_ip=28, context=384)
    config.model.dtype = "bfloat16"
    config.train.update(steps=3_000, batch_size=128, eval_every=300)
    config.eval.update(context=512, max_ip=28, splits=("train", "test"), rows_per_device=256)
    sizes = ((2, 3), (4, 3), (8, 3), (2, 6))
    shapes = {
        f"{layers}-layers-{millions}M": matched_shape(millions * 1_000_000, layers)
        for layers, millions in sizes
    }
    return Sweep(grid({"": config}, shapes, axis("seed", (0, 1))), rate=_SMALL_MODEL_RATE)


def _shapes(sizes: dict[str, tuple[int, int, int]]) -> dict[str, dict[str, int]]:
    keys = ("model.layers", "model.heads", "model.mlp_dim")
    return {name: dict(zip(keys, shape, strict=True)) for name, shape in sizes.items()}


def _main_pair(config: ConfigDict, seeds: int) -> list[Cell]:
    shapes = _shapes(MAIN_PAIR)
    cells = grid({"": config}, shapes, axis("seed", range(seeds)))
    return sorted(cells, key=lambda cell: cell.config.seed)


def planning() -> Sweep:
    """Results 7 and 8 on planning alone. docs/planning.md has its design and its results."""
    config = load_config("planning")
    others = {
        name: keys for name, keys in _shapes(PLANNING_SHAPES).items() if name not in MAIN_PAIR
    }
    cells = _main_pair(config, seeds=5) + grid({"": config}, others, axis("seed", range(3)))
    return _for_cpus(cells, "accuracy", "layers", "rewiring")


def planning_beyond() -> Sweep:
    """Questions that the paper does not ask, with the first seed of `planning`."""
    config, shapes = load_config("planning"), _shapes(PLANNING_SHAPES)
    deep, shallow = shapes["8-layers"], shapes["2-layers-double"]
    longer, canon = {"train.steps": 3 * config.train.steps}, {"model.canon": True}
    changes = {
        "2-layers-double-longer": shallow | longer,
        "2-layers-looped": deep | {"model.layers": 2, "model.loops": 4},
        "2-layers-double-canon": shallow | canon,
        "8-layers-canon": deep | canon,
        # The search for rates was short, and in a world with fewer distractors.
        "2-layers-double-slower": shallow | {"train.learning_rate": 0.005},
        "2-layers-double-faster": shallow | {"train.learning_rate": 0.02},
    }
    return _for_cpus(grid({"": config}, changes), "accuracy", "layers")


def _ladder_config() -> ConfigDict:
    config = load_config("planning")
    config.eval.update(ops=(15, 18, 20), long_prompt_ops=(12, 18), context=256)
    return config


def planning_ladder() -> Sweep:
    """Does depth only learn faster? The main pair with 1, 2 and 4 times the tokens."""
    cells = ladder(_main_pair(_ladder_config(), seeds=3), LADDER_STEPS)
    return _for_cpus(sorted(cells, key=lambda cell: cell.config.seed), "accuracy")


def _recipes(config: ConfigDict) -> dict[str, dict[str, object]]:
    """Changes that may help on longer problems, each alone and all together."""
    by_op = tuple(range(1, config.data.max_op + 1))
    changes: dict[str, dict[str, object]] = {
        "retries": {"data.retry_rate": 0.2, "data.retry_loss": False},
        "rotary": {"model.rotary_dim": 8},
        "longer-mix": {"data.uniform_op": False, "data.op_weights": by_op},
    }
    changes["all-three"] = {key: x for change in changes.values() for key, x in change.items()}
    return {f"8-layers-{name}": change for name, change in changes.items()}


def planning_longer() -> Sweep:
    """Result 2. The control is in `planning_ladder` too, so the two can share a directory."""
    config = _ladder_config()
    config.eval.splits = ("train", "test")  # the first chooses the recipe for whole solutions
    control, *single, together = grid(
        {"": config}, {"8-layers": {}} | _recipes(config), axis("seed", (0,))
    )
    cells = ladder(single, LADDER_STEPS[:1]) + ladder([together, control], LADDER_STEPS)
    return _for_cpus(cells, "accuracy")


def quick() -> Sweep:
    """A first comparison, in minutes: 6 layers and 2 of the same size, on small graphs."""
    config = load_config("planning")
    config.data.update(min_op=3, max_op=8, max_ip=20, context=64)
    config.train.update(steps=3_000, batch_size=12)
    config.eval.update(ops=(), problems=2_048)
    shapes = _shapes({"deep": (6, 3, 128), "shallow": (2, 4, 464)})
    return _for_cpus(grid({"": config}, shapes), "accuracy")


def whole() -> Sweep:
    """Results 7 and 8 with whole solutions. docs/whole.md has its design."""
    cells = _main_pair(load_config("whole"), seeds=3)
    for name, config in cells:
        config.train.learning_rate = WHOLE_RATES[name.partition("_")[0]]
    return _for_cpus(cells, "accuracy", "layers", "rewiring")


def whole_longer() -> Sweep:
    """Result 2, with the best recipe of `planning_longer`. The controls are in `whole`."""
    config = load_config("whole", {"train.learning_rate": WHOLE_RATES["8-layers"]})
    recipe = {"8-layers-rotary": _recipes(config)["8-layers-rotary"]}
    return _for_cpus(grid({"": config}, recipe, axis("seed", range(3))), "accuracy")


def whole_deeper() -> Sweep:
    """Result 8: do more layers of the same width plan farther? The controls are in `whole`."""
    config = load_config("whole", {"train.learning_rate": WHOLE_RATES["8-layers"]})
    cells = grid({"": config}, {"12-layers": {"model.layers": 12}}, axis("seed", (0,)))
    return _for_cpus(cells, "accuracy", "layers", "rewiring")


def whole_rates() -> Sweep:
    """Short runs with a seed of their own, which meet no test problem. The lowest loss wins."""
    config = load_config("whole", {"seed": 100, "train.steps": 4_000, "train.eval_every": 1_000})
    config.eval.update(splits=("train",), ops=(), long_prompt_ops=(), reask_ops=())
    shapes = _shapes(MAIN_PAIR)
    # Without a token for each use, the model has to find a parameter's use from its neighbours.
    direct = {"data.tokens": "direct", "model.embedding": "table", "model.tied": True}
    direct |= {"model.embedding_std": 0.16}
    trials = {f"{name}-direct": keys | direct for name, keys in shapes.items()}
    # The shallow model's best of `RATES` is their lowest.
    lower = {"2-layers-double": shapes["2-layers-double"]}, axis("train.learning_rate", (0.0025,))
    searches = (shapes, RATES), lower, (trials,)
    return _for_cpus([cell for axes in searches for cell in grid({"": config}, *axes)], "accuracy")


def smoke() -> Sweep:
    """For tests: the smoke preset's model and a shallower one of its size, with two seeds."""
    config = load_config("smoke", {"probe.layer_method": "linear"})
    shapes = {f"{n}-layers": matched_shape(25_500, n, head_dim=16) for n in (2, 1)}
    return _for_cpus(grid({"": config}, shapes, axis("seed", (0, 1))), "accuracy", "layers")


def get_config(name: str = "") -> Sweep:
    for_cpus = (
        quick,
        planning,
        planning_beyond,
        planning_ladder,
        planning_longer,
        whole,
        whole_longer,
        whole_deeper,
        whole_rates,
        smoke,
    )
    sweeps = {each.__name__: each for each in (paper, weekend, gpu, *for_cpus)}
    if name not in sweeps:
        raise UserError(f"choose one of {', '.join(f'depth_width:{each}' for each in sweeps)}")
    return sweeps[name]()
