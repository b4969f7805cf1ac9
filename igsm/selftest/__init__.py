"""Checks that igsm computes correctly on new hardware, and then measures its speed."""

import functools
import logging
import time
from collections.abc import Callable
from typing import Any

import jax
from etils import epath

from igsm.runs.mesh.hardware import GIB
from igsm.runs.mesh.processes import exchange
from igsm.selftest import checks, decoding_checks, measurements
from igsm.selftest.setting import Failure, NotApplicable, Setting
from igsm.training.start import library_versions

logger = logging.getLogger(__name__)

PASSED, FAILED, SKIPPED = "passed", "failed", "skipped"


def selftest(workdir: epath.Path | None = None) -> dict[str, Any]:
    """The report, which names no host, user or path. All processes must call it."""
    setting, figures = Setting.here(), dict[str, Any]()

    def measure(name: str, take: Callable[[Setting], dict[str, Any]]) -> str:
        figures[name] = take(setting)
        return ", ".join(f"{key} {value}" for key, value in figures[name].items())

    work: dict[str, Callable[[], str]] = {
        "generator": lambda: checks.generator(setting),
        "fused attention": lambda: checks.fused_attention(setting),
        "sharded step": lambda: checks.sharded_step(setting),
        "cached decoding": lambda: decoding_checks.cached_decoding(setting),
        "beam search": lambda: decoding_checks.beam_search(setting),
        "checkpoints": lambda: checks.saving(setting, workdir),
    }
    for name, take in measurements.ALL.items():
        work[f"measuring {name}"] = functools.partial(measure, name, take)
    outcomes = [_attempt(name, action) for name, action in work.items()]
    hardware = setting.hardware
    return {
        "versions": library_versions(),
        "platform": hardware.platform,
        "device_kind": hardware.name,
        "devices": hardware.devices,
        "processes": jax.process_count(),
        "usable_gib": round(hardware.memory / GIB, 2),
        "reduced": setting.is_reduced,
        "checks": outcomes,
        "measurements": figures,
    }


def _attempt(name: str, action: Callable[[], str]) -> dict[str, Any]:
    start = time.monotonic()
    try:
        outcome = (PASSED, action())
    except NotApplicable as reason:
        outcome = (SKIPPED, str(reason))
    except Failure as cause:
        outcome = (FAILED, str(cause))
    except Exception as error:
        # A library's message may name a host or a bucket, so the report gets only its type.
        logger.exception("The check %r broke", name)
        outcome = (FAILED, f"{type(error).__name__}; the message is on standard error")
    everywhere = exchange(outcome)
    status, detail = next((each for each in everywhere if each[0] == FAILED), everywhere[0])
    logger.info("%-7s  %s: %s", status, name, detail)
    seconds = round(time.monotonic() - start, 1)
    return {"name": name, "status": status, "detail": detail, "seconds": seconds}
