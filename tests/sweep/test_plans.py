"""Grids, shapes, costs, and the stages that carry a config to a worker."""

import csv
import fnmatch
import importlib.resources
import json
import re

import jax
import pytest

from igsm.cli.main import main
from igsm.errors import UserError
from igsm.report.models import SHAPE_KEYS
from igsm.runs.config import differences, load_config
from igsm.runs.files import resolve
from igsm.runs.mesh import make_mesh
from igsm.runs.mesh.hardware import named_hardware
from igsm.runs.results import read_lines, where
from igsm.runs.weights import model_shapes
from igsm.sweep import Cell, Sweep, load_sweep, matched_shape
from igsm.sweep.cost import CELL_SECONDS, COMPILE_SECONDS, WORKER_SECONDS, cost, start_seconds
from igsm.sweep.dry_run import Assumptions, dry_run
from igsm.sweep.grid import validate
from igsm.sweep.stages import check_stage, perform, stages
from tests.support import ROOT


def test_the_paper_sweep_is_figure_9_with_two_seeds():
    text = importlib.resources.files("igsm.report").joinpath("paper.csv").read_text()
    rows = [row for row in csv.DictReader(text.splitlines()) if row["figure"] == "9"]
    sweep = load_sweep("depth_width:paper")
    assert sorted(name for name, _ in sweep.cells) == sorted(
        {f"{row['data']}_{row['model']}_seed={seed}" for row in rows for seed in (0, 1)}
    )
    for name, config in sweep.cells:
        family, form, shape, seed = name.split("_")
        layers, heads = shape.split("-")
        keys = {"data.format": form, "model.layers": layers, "model.heads": heads}
        assert not differences(config, load_config(family, keys | {"seed": seed[-1]}))


@pytest.mark.parametrize(
    ("design", "cells"),
    [("planning", 16), ("planning_ladder", 18), ("whole", 6)],
)
def test_a_sweep_for_cpus_matches_sizes_and_differs_only_in_shape_rate_and_seed(design, cells):
    validate(sweep := load_sweep(f"depth_width:{design}"))
    assert len(sweep.cells) == cells
    for name, config in sweep.cells:
        model = config.model
        width = model.heads * model.head_dim
        weights = model.layers * (4 * width**2 + 2 * width * model.mlp_dim)
        assert weights == (983_040 if "double" in name else 491_520)
        free = {"seed", "train.learning_rate", "train.steps", *SHAPE_KEYS}
        assert differences(config, sweep.cells[0].config).keys() <= free


def test_each_shape_of_whole_has_the_rate_with_the_lowest_loss_in_the_search():
    losses = read_lines(ROOT / "docs/results/whole-rates/training.jsonl")
    assert len(losses) == len(load_sweep("depth_width:whole_rates").cells)
    for name, config in load_sweep("depth_width:whole").cells:
        tried = where(losses, shape=name.partition("_")[0])
        low, *_, high = sorted(x["rate"] for x in tried)
        best = min(tried, key=lambda x: x["value"])["rate"]
        assert low < config.train.learning_rate == best < high


def test_the_recipes_for_longer_problems_have_the_ladders_cells_as_their_control():
    validate(longer := load_sweep("depth_width:planning_longer"))
    ladder = dict(load_sweep("depth_width:planning_ladder").cells)
    changed = {
        name: set(differences(config, ladder[f"8-layers_{name.partition('_')[2]}"]))
        for name, config in longer.cells
    }
    *single, together, control = (
        changed[f"8-layers{recipe}_seed=0_steps=8000"]
        for recipe in ("-retries", "-rotary", "-longer-mix", "-all-three", "")
    )
    assert not control and all(single) and together == set.union(*single)


def test_whole_solutions_take_the_recipe_that_is_best_on_the_training_split():
    lines = read_lines(ROOT / "docs/results/longer/accuracy.jsonl")
    lines = where(lines, metric="accuracy", split="train", set="op=18", step=8_000)
    best = max(lines, key=lambda line: line["value"])["shape"]
    validate(longer := load_sweep("depth_width:whole_longer"))
    controls = dict(load_sweep("depth_width:whole").cells)
    assert [name for name, _ in longer.cells] == [f"{best}_seed={seed}" for seed in range(3)]
    for _, config in longer.cells:
        control = controls[f"8-layers_seed={config.seed}"]
        assert set(differences(config, control)) == {"model.rotary_dim"}


def test_the_deeper_model_differs_from_its_control_in_depth_alone():
    validate(deeper := load_sweep("depth_width:whole_deeper"))
    ((_, config),) = deeper.cells
    control = dict(load_sweep("depth_width:whole").cells)["8-layers_seed=0"]
    assert set(differences(config, control)) == {"model.layers"} and config.model.layers == 12


@pytest.mark.parametrize(("parameters", "layers"), [(25_500, 1), (10**5, 12), (85 * 10**6, 16)])
def test_a_matched_shape_has_as_many_weights_as_asked(parameters, layers):
    config = load_config("smoke", matched_shape(parameters, layers))
    leaves = jax.tree.leaves_with_path(model_shapes(config, make_mesh()))
    count = sum(leaf.size for path, leaf in leaves if "embedding" not in str(path))
    assert config.model.layers == layers and count == pytest.approx(parameters, rel=0.05)


def test_matching_finds_the_papers_shapes_and_names_the_impossible():
    for layers, heads in ((4, 21), (8, 15), (12, 12)):
        assert list(matched_shape(85_000_000, layers).values()) == [layers, heads, 64, 0]
    with pytest.raises(UserError, match="more parameters or fewer layers"):
        matched_shape(1_000, 20)


@pytest.mark.parametrize("names", [["../out"], ["-x"], [""], ["report"], ["a", "A"]])
def test_a_name_must_be_a_folder_of_its_own(names):
    cells = [Cell(name, load_config("smoke", {"seed": seed})) for seed, name in enumerate(names)]
    with pytest.raises(UserError, match="name"):
        validate(Sweep(cells))


def test_a_worker_trains_the_very_config(tmp_path, monkeypatch):
    odd = {"train.init_from": "a b,$(c)='d'", "train.learning_rate": 1 / 3, "probe.layers": (1, 2)}
    config = load_config("smoke", odd | {"data.reask": True, "eval.splits": ("train", "test")})
    train, _ = stages(config, ["accuracy"], resolve(tmp_path))
    monkeypatch.setattr("igsm.sweep.stages.train_until_stopped", lambda config, **_: config)
    received = perform("train", json.loads(json.dumps(train.arguments)))
    assert received.to_dict() == config.to_dict()


def test_the_check_on_the_devices_names_the_cell():
    stage = check_stage([Cell("odd", load_config("smoke", {"train.batch_size": 6}))], ["accuracy"])
    with pytest.raises(UserError, match=r"cell odd: train.batch_size=6 does not divide among 4"):
        perform(stage.name, stage.arguments)


def test_costs_agree_with_the_rules_of_thumb():
    config = load_config("med", {"train.eval_every": 0})
    weights, tokens = 12 * 12 * 768**2, 100_000 * 512 * 768
    alone, probed = cost(config, ["accuracy"]), cost(config, ["probes"])
    assert (alone.tokens, alone.probing.flops, probed.decoding.flops) == (tokens, 0, 0)
    assert alone.training_flops == pytest.approx(
        tokens * (6 * weights + 12 * 12 * 768**2), rel=0.03
    )
    # 7 sets of 4,096 solutions of about 300 tokens, once greedy and once with 4 beams.
    assert 1 < alone.decoding.flops / (7 * 4096 * 300 * 5 * 2 * weights) < 2.5
    # 6 probes on 2 models, for 100,000 steps of 26 problems of about 400 tokens.
    assert 1 < probed.probing.flops / (6 * 2 * 100_000 * 26 * 400 * 4 * weights) < 1.5
    assert cost(config, ["probes", "mistakes"]).probing == pytest.approx(probed.probing)


def test_a_dry_run_lists_every_cell_and_the_gpu_sweep_takes_about_15_minutes(capsys):
    assert main(["sweep", "--config=depth_width:gpu", "--dry-run"]) == 0
    _, _, *rows, total, _, rates = capsys.readouterr().out.splitlines()
    assert [row.split()[1] for row in rows] == [c.name for c in load_sweep("depth_width:gpu").cells]
    assert 12 < 60 * float(total.split()[-1]) < 18 and "5e+13 FLOP/s" in rates


def priced(sweep, device=None):
    """The total, its unit, and the FLOP/s assumed."""
    text = dry_run(sweep, range(len(sweep.cells)), Assumptions(device))
    total, unit = re.search(r" all .* ([\d.]+)\n", text)[1], re.search(r"(\w+)-hours", text)[1]
    return float(total), unit, float(re.search(r"at (\S+) FLOP/s", text)[1])


def test_a_cpu_sweep_is_priced_near_the_core_hours_that_it_took():
    sweep, measured = load_sweep("depth_width:planning"), 7
    assert priced(sweep)[:2] == (pytest.approx(measured, rel=0.3), "core")
    hours, unit, _ = priced(sweep, "v5e")
    assert unit == "device" and hours < measured / 4


def test_a_sweeps_rate_is_an_h100s_and_other_devices_get_their_share():
    sweep = Sweep(
        [Cell("one", load_config("smoke"))], ("accuracy",), 98.9e12
    )  # a tenth of the peak
    rates = [priced(sweep, device)[2] for device in (None, "v5e", "t4")]
    assert rates == pytest.approx([98.9e12, 19.7e12, 0.3 * 8.1e12])


def test_starting_is_paid_once_a_worker_and_compiling_once_for_all_seeds():
    configs = [config for _, config in load_sweep("depth_width:smoke").cells]
    shared = 2 * COMPILE_SECONDS + 4 * CELL_SECONDS
    assert sum(start_seconds(configs, ["accuracy"])) == WORKER_SECONDS + shared
    assert sum(start_seconds(configs, ["mine.py:TASK"])) == 4 * WORKER_SECONDS + shared


def test_devices_that_wait_for_a_round_of_probes_are_paid_for():
    config = load_config("med", {"probe.names": "nece"})
    alone, on_eight = (cost(config, ["probes"], named_hardware(config, "h100", n)) for n in (1, 8))
    assert on_eight.probing.flops == pytest.approx(4 * alone.probing.flops)  # 2 probes, 8 devices


def test_the_weekend_sweep_is_a_part_of_the_papers_and_takes_two_days_on_a_node(capsys):
    paper, weekend = (dict(load_sweep(f"depth_width:{x}").cells) for x in ("paper", "weekend"))
    assert list(weekend) == [name for name in paper if fnmatch.fnmatch(name, "med_pq_*_seed=0")]
    assert not any(differences(config, paper[name]) for name, config in weekend.items())
    flags = ["--config=depth_width:weekend", "--dry-run", "--device=h100", "--devices=8"]
    assert main(["sweep", *flags]) == 0
    printed = capsys.readouterr().out
    hours = float(re.search(r"wall-clock time is ([\d.]+) hours", printed)[1])
    assert 40 < hours < 56 and "microbatches  unroll  memory per device" in printed
