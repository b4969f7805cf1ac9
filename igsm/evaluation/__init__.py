"""Evaluation by generation."""

from igsm.runs import models_check  # noqa: F401
