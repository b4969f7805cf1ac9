"""Gathers what the viewer shows, and writes it with its scripts and styles as one file."""

import base64
import logging
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Any

import jinja2
from etils import epath
from ml_collections import ConfigDict

from igsm.errors import UserError
from igsm.evaluation.evaluated import EvaluatedModel
from igsm.evaluation.sets import plain_set
from igsm.evaluation.user_problem import prompt_of, read_user_problem
from igsm.evaluator import evaluation_config
from igsm.probing import needed_set
from igsm.probing.probe_files import ProbeFiles
from igsm.requirements import require_within
from igsm.runs import files
from igsm.runs.config import with_overrides
from igsm.runs.config.user_block import block_source
from igsm.runs.mesh import make_mesh
from igsm.runs.run import Run
from igsm.tasks import find_tasks
from igsm.tasks.validation import validate
from igsm.viewer.beliefs import Beliefs
from igsm.viewer.problems import Shown, drawn_problems, problem_data
from igsm.viewer.solutions import solutions_data

logger = logging.getLogger(__name__)

COUNT, _MOST_PROBLEMS = 48, 128


def write_viewer(
    workdir: epath.PathLike,
    out: epath.PathLike,
    *,
    beside: epath.PathLike | None = None,
    problems: Sequence[str] = (),
    count: int = COUNT,
    split: str = "test",
    step: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    trust_code: bool = False,
) -> epath.Path:
    """Writes the page `out`, with the typed `problems` and then `count` of the run's own.

    `step` is of the first run's checkpoint. `overrides` are `eval`, `probe` and `mesh` keys.
    """
    page = files.resolve(out)
    if page.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"the viewer is a web page, so its name must end in .html, not {out}")
    require_within("the number of drawn problems", count, 0 if problems else 1, _MOST_PROBLEMS)
    runs = [Run.open(path, trust_code) for path in (workdir, beside) if path is not None]
    steps = [run.find_step(wanted) for run, wanted in zip(runs, (step, None), strict=False)]
    configs = [_config(run, overrides or {}) for run in runs]
    shown = [Shown.of("typed", read_user_problem(x, plain_set(configs[0]))[0]) for x in problems]
    _require_one_task(runs, configs)
    drawn, rule = drawn_problems(configs[0], split, count)
    shown += drawn
    if beside is not None:
        _require_readable(runs[1], configs[1], shown)
    data = {
        "rule": rule,
        "modulus": plain_set(configs[0]).world.kind.has_numbers and configs[0].data.modulus,
        "problems": list(map(problem_data, shown)),
        "models": [
            _model_data(*model, shown, split)
            for model in zip(_names(runs), runs, steps, configs, strict=True)
        ],
    }
    files.write_output(page, render(data).encode(errors="replace"))
    return page


def _config(run: Run, overrides: Mapping[str, Any]) -> ConfigDict:
    """V-probes take hours, so they are fitted only if the overrides ask for them."""
    config = evaluation_config(run, overrides)
    method = needed_set.METHOD if needed_set.suits(plain_set(config).world) else "linear"
    config = with_overrides(config, {"probe.layer_method": method, **overrides})
    validate(config, find_tasks(["layers"]))
    return config


def _require_one_task(runs: Sequence[Run], configs: Sequence[ConfigDict]) -> None:
    tasks = [
        f"solutions mod {world.modulus}" if world.kind.has_numbers else "plans"
        for world in (plain_set(config).world for config in configs)
    ]
    if tasks[0] != tasks[-1]:
        raise UserError(
            f"{runs[0].path} writes {tasks[0]} and {runs[1].path} {tasks[1]}, so they cannot "
            "be given the same problems"
        )


def _require_readable(run: Run, config: ConfigDict, problems: Sequence[Shown]) -> None:
    trained_on = plain_set(config)
    try:
        for each in problems:
            prompt_of(each.record, trained_on)
    except UserError as error:
        raise UserError(f"{run.path} cannot read the first run's problems: {error}") from None


def _names(runs: Sequence[Run]) -> list[str]:
    """No whole path, since a page is passed on."""
    names = [run.path.name for run in runs]
    return (
        names if len(set(names)) == len(names) else [f"{x} ({n})" for n, x in enumerate(names, 1)]
    )


def _model_data(
    name: str, run: Run, step: int, config: ConfigDict, problems: Sequence[Shown], split: str
) -> dict[str, Any]:
    mesh = make_mesh(config.mesh.fsdp)
    checkpoint = run.load(mesh, step)
    probe_files = ProbeFiles(run.results_folder(step), checkpoint.id, block_source(config))
    few = with_overrides(config, {"eval.problems": len(problems)})
    evaluated, shape = EvaluatedModel(few, mesh, checkpoint, probe_files), checkpoint.model.config
    logger.info("%s solves %d problem(s), and is probed", name, len(problems))
    solutions, probe = solutions_data(evaluated, problems), Beliefs(evaluated)
    beliefs, size = probe.percents(problems), shape.parameters(embeddings=False)
    return {
        "name": name,
        "about": f"{shape.depth} layers, {size:,} parameters, step {step:,}",
        "probe": probe.quality(split),
        "solutions": [x | {"beliefs": y} for x, y in zip(solutions, beliefs, strict=True)],
    }


def render(data: Mapping[str, Any]) -> str:
    """The scripts are modules, which an import map finds in the page itself."""
    assets = {x.name: x.read_bytes() for x in (resources.files(__package__) / "assets").iterdir()}
    imports = {
        name.removesuffix(".js"): f"data:text/javascript;base64,{base64.b64encode(code).decode()}"
        for name, code in sorted(assets.items())
        if name.endswith(".js")
    }
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "assets"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return templates.get_template("page.html").render(data=data, imports=imports)
