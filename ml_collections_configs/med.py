"""The paper's recipe for iGSM-med: 12 layers of 12 heads, on 39 billion tokens."""

from ml_collections import ConfigDict

from ml_collections_configs import base


def get_config() -> ConfigDict:
    config = base.get_config()
    config.probe.patience = 0  # the paper's V-probes take all their steps
    return config
