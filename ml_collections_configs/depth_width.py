"""Does depth matter more than width? Three sweeps: `paper`, `gpu` and `smoke`."""

from igsm.errors import UserError
from igsm.runs.config import load_config
from igsm.sweep import Sweep, axis, grid, matched_shape

# The heads of Figure 9's two sizes, by depth.
PAPER_HEADS = {4: (21, 30), 8: (15, 21), 12: (12, 17), 16: (10, 15), 20: (9, 13)}


def paper() -> Sweep:
    """Figure 9: ten shapes, med and hard, `pq` and `qp`, two seeds."""
    families = {name: load_config(name) for name in ("med", "hard")}
    for config in families.values():
        # For accuracy over training: four checkpoints on every set, and a cheap curve between.
        steps = config.train.steps
        config.train.update(keep_every=steps // 4, keep_last=1, eval_every=steps // 20)
    shapes = {
        f"{layers}-{heads}": {"model.layers": layers, "model.heads": heads}
        for layers, sizes in PAPER_HEADS.items()
        for heads in sizes
    }
    formats = {name: {"data.format": name} for name in ("pq", "qp")}
    cells = grid(families, formats, shapes, axis("seed", (0, 1)))
    return Sweep(cells, tasks=("accuracy", "layers", "probes", "mistakes"))


def gpu() -> Sweep:
    """A small world: three depths of one size, and the shallowest at twice that size."""
    config = load_config("med")
    config.data.update(max_op=8, max_ip=12, context=384, loss_on="solution")
    config.data.update(modulus=7, hierarchies=1, ordered_letters=True, tokens="name")
    config.train.update(steps=3_000, batch_size=128, warmup_steps=100, eval_every=300)
    config.train.update(optimizer="muon", learning_rate=0.01, adam_learning_rate=0.005)
    config.eval.update(context=512, problems=1_024, ops=(4, 10, 12), reask_ops=())
    config.eval.update(splits=("train", "test"), decoders=("greedy",), rows_per_device=256)
    config.probe.update(ops=(), layer_ops=(), layer_method="linear", linear_samples=100_000)
    config.probe.update(max_distance=5, search_problems=20_000)
    sizes = ((2, 3), (4, 3), (8, 3), (2, 6))
    shapes = {
        f"{layers}-layers-{millions}M": matched_shape(millions * 1_000_000, layers)
        for layers, millions in sizes
    }
    # Models this small keep an H100 far from its peak.
    return Sweep(grid({"": config}, shapes, axis("seed", (0, 1))), rate=5e13)


def smoke() -> Sweep:
    """For tests: the smoke preset's model and a shallower one of its size, with two seeds."""
    config = load_config("smoke", {"probe.layer_method": "linear"})
    shapes = {f"{n}-layers": matched_shape(25_500, n, head_dim=16) for n in (2, 1)}
    return Sweep(grid({"": config}, shapes, axis("seed", (0, 1))))


def get_config(name: str = "") -> Sweep:
    sweeps = {"paper": paper, "gpu": gpu, "smoke": smoke}
    if name not in sweeps:
        raise UserError(f"choose one of {', '.join(f'depth_width:{each}' for each in sweeps)}")
    return sweeps[name]()
