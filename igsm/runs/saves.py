"""`saves.json`: what a run knows of its checkpoints once they are gone, and which it must keep."""

import json
from typing import NamedTuple

from etils import epath

from igsm.errors import UserError
from igsm.runs import files

FILE = "saves.json"


class Saves(NamedTuple):
    ids: dict[int, str]  # of every checkpoint that was completed, by step
    kept: list[int]  # steps that an earlier `train.keep_every` promised to keep

    @staticmethod
    def read(run_path: epath.Path) -> "Saves | None":
        """None for a run that has not been started since before this file existed."""
        try:
            stored = files.read_whole(run_path / FILE, json.loads)
            return Saves({int(step): id_ for step, id_ in stored["ids"].items()}, stored["kept"])
        except FileNotFoundError:
            return None
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise UserError(f"{run_path / FILE} is damaged; remove it") from error

    def write(self, run_path: epath.Path) -> None:
        files.write_atomically(run_path / FILE, json.dumps(self._asdict()) + "\n")
