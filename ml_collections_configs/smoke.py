"""For tests: trains and evaluates in seconds, compilation aside. It learns next to nothing."""

from ml_collections import ConfigDict

from ml_collections_configs import base


def get_config() -> ConfigDict:
    config = base.get_config()
    config.data.update(
        max_op=3,
        max_ip=4,
        context=128,
        modulus=7,
        hierarchies=1,
        items=4,
        ordered_letters=True,
        tokens="parameter",
    )
    config.model.update(layers=2, heads=2, head_dim=16, dtype="float32")
    config.train.update(steps=20, batch_size=8, warmup_steps=5, log_every=1, checkpoint_every=10)
    return config
