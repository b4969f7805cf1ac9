"""A few steps of TRL's GRPO on the records of `igsm generate --shots`."""

import sys

from datasets import load_dataset
from trl import GRPOConfig, GRPOTrainer

from igsm.rewards import answer_reward, strict_reward

name, problems, steps = sys.argv[1], sys.argv[2], int(sys.argv[3])
dataset = load_dataset("parquet", data_files=problems, split="train")
settings = GRPOConfig(
    "runs/grpo",
    max_steps=steps,
    per_device_train_batch_size=8,
    num_generations=8,
    max_completion_length=48,
    logging_steps=1,
    save_strategy="no",
    use_cpu=True,
    bf16=False,
)
GRPOTrainer(name, [answer_reward, strict_reward], settings, dataset).train()
