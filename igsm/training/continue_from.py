"""`train.continue_from`: a longer run takes over a shorter one's steps, up to where that decays."""

from etils import epath
from ml_collections import ConfigDict

from igsm.errors import UserError
from igsm.runs.cells import source_path
from igsm.runs.config import describe, differences
from igsm.runs.config.pinned_code import named_as_in
from igsm.runs.config.settings import decay_start
from igsm.runs.results import Line
from igsm.runs.run import Run


def require_continuable(shorter: ConfigDict, config: ConfigDict) -> None:
    """Raises UserError unless a run of `config` would begin with the steps of `shorter`."""
    if shorter.train.schedule != "wsd":
        raise UserError(
            "train.continue_from names a cosine run, whose rate at every step depended on its "
            "length, so a longer run shares none of them. Train it with train.schedule=wsd, or "
            "take only its weights with train.init_from"
        )
    if not decay_start(shorter):
        raise UserError(
            "train.continue_from names a run that decays from its first step, so a longer run "
            "shares none; lower train.decay_share"
        )
    changes = differences(shorter, named_as_in(shorter, config))
    changes.pop("train.steps", None)
    if changes:
        raise UserError(
            f"train.continue_from names a run whose {describe(changes)}; only train.steps may "
            "differ, or use train.init_from"
        )
    if config.train.steps <= shorter.train.steps:
        raise UserError(
            f"train.continue_from names a run of {shorter.train.steps:,} steps, so train.steps "
            f"must be more, not {config.train.steps:,}"
        )


def find_shorter(config: ConfigDict, workdir: epath.Path) -> tuple[Run, int]:
    """The run of `train.continue_from`, and the step to go on from."""
    try:
        shorter = Run.open(source_path(config.train.continue_from, workdir))
    except UserError as error:
        raise UserError(f"train.continue_from: {error}") from error
    require_continuable(shorter.config, config)
    if (step := decay_start(shorter.config)) not in shorter.steps():
        raise UserError(
            f"train.continue_from: {shorter.path} has no checkpoint of step {step:,}, where its "
            "decay starts; train it that far"
        )
    return shorter, step


def shared_metrics(shorter: Run, step: int) -> list[Line]:
    """A run's last step is always logged, but a longer run logs it only if it is due."""
    train = shorter.config.train
    is_due = any(period and step % period == 0 for period in (train.log_every, train.eval_every))
    last = step if is_due or step < train.steps else step - 1
    return [line for line in shorter.metrics() if line["step"] <= last]
