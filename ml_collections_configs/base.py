"""Every config key, at the paper's values for iGSM-med. docs/config.md explains them."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    return ConfigDict(
        {
            "seed": 0,
            "data": {
                "max_op": 15,
                "max_ip": 20,
                "exact_op": False,  # every problem has max_op operations
                "format": "pq",
                "context": 768,
                "rows": 0,  # a fixed set of this many rows; 0 is fresh data at every step
                "loss_on": "all",  # or "solution"
                "reask": False,
                "retry_rate": 0.0,
                "retry_weak": False,
                "retry_loss": True,  # False: no loss on the inserted mistakes
                "modulus": 23,
                "hierarchies": 4,
                "items": 100,
                "ordered_letters": False,
                "tokens": "gpt2",  # or "word", "name", "parameter"
            },
            "model": {
                "layers": 12,
                "heads": 12,
                "head_dim": 64,
                "mlp_dim": 0,  # 0 is four times the width
                "rotary_base": 10_000.0,
                "dropout": 0.0,
                "dtype": "bfloat16",  # of the computation; the weights are float32
            },
            "train": {
                "steps": 100_000,
                "batch_size": 512,
                "optimizer": "adamw",  # or "muon"
                "learning_rate": 0.002,
                "warmup_steps": 1_000,
                "weight_decay": 0.05,
                "log_every": 100,
                "checkpoint_every": 1_000,
            },
            "mesh": {"fsdp": 1},
            "eval": {"seed": 0},
        }
    )
