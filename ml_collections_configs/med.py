"""The paper's recipe for iGSM-med: 12 layers of 12 heads, on 39 billion tokens."""

from ml_collections import ConfigDict

from ml_collections_configs import base


def get_config() -> ConfigDict:
    return base.get_config()
