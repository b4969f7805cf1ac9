"""The memory plan of probing: how many problems of one length a device takes at once."""

import dataclasses
import math

from ml_collections import ConfigDict

from igsm.data.feasibility import CHUNK
from igsm.runs import memory
from igsm.runs.hardware import Hardware
from igsm.runs.settings import model_config
from models import ModelConfig

_REMEDY = "lower probe.samples_per_problem, or use a device with more memory"


def problems_per_batch(config: ConfigDict) -> int:
    return math.ceil(config.probe.batch_size / config.probe.samples_per_problem)


def rows_to_read(config: ConfigDict, hardware: Hardware, width: int) -> int:
    """For a pass with no gradient over problems of `width` tokens: a batch's share, or fewer."""
    model = model_config(config)
    row = width * (_states_bytes(model) + memory.forward_bytes(model, hardware, width))
    # A linear probe's block of states, as it came, whitened, and in between.
    block = 3 * 4 * CHUNK * config.probe.samples_per_problem * model.depth * model.width
    held = _models_bytes(config, hardware) + block
    most = math.ceil(problems_per_batch(config) / hardware.devices)
    return memory.first_that_fits(
        config, hardware, range(most, 0, -1), lambda rows: held + rows * row, "probing", _REMEDY
    )


def split_for_fitting(config: ConfigDict, hardware: Hardware, width: int) -> tuple[int, bool]:
    """How many problems of `width` tokens a V-probe's step takes at once, and whether with remat.

    The gradient is summed over the parts.
    """
    whole = problems_per_batch(config)
    even_parts = dict.fromkeys(math.ceil(whole / parts) for parts in range(1, whole + 1))
    return memory.first_that_fits(
        config,
        hardware,
        [(rows, remat) for remat in (config.model.remat, True) for rows in even_parts],
        lambda split: fitting_bytes(config, hardware, width, *split),
        "fitting a V-probe",
        _REMEDY,
    )


def fitting_bytes(
    config: ConfigDict, hardware: Hardware, width: int, rows: int, remat: bool
) -> float:
    """For a probe of the last layer. Shallower ones split alike, to round alike in any company."""
    model = dataclasses.replace(model_config(config), remat=remat)
    row = width * (_states_bytes(model) + memory.gradient_bytes(model, hardware, width))
    return (
        _models_bytes(config, hardware) + memory.looped_weights_bytes(model, hardware) + rows * row
    )


def _states_bytes(model: ModelConfig) -> int:
    """Of one token, at every layer, and a copy."""
    return 2 * 4 * (model.depth + 1) * model.width


def _models_bytes(config: ConfigDict, hardware: Hardware) -> float:
    """The trained model, the untrained one, and a device's copy of the one that it probes."""
    model = model_config(config)
    return 3 * 4 * model.parameters() + memory.cast_weights_bytes(model, hardware)
