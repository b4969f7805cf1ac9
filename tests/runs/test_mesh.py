import dataclasses

import jax
import pytest

from igsm.errors import UserError
from igsm.runs import mesh as meshes
from igsm.runs.mesh import make_mesh


@dataclasses.dataclass(frozen=True)
class Device:
    id: int
    slice_index: int
    device_kind: str = "accelerator"
    platform: str = "cpu"


@pytest.mark.parametrize(
    ("fsdp", "slices"),
    [(2, [[0, 0], [0, 0], [1, 1], [1, 1]]), (4, [[0] * 4, [1] * 4]), (8, [[0] * 4 + [1] * 4])],
)
def test_weights_are_shared_within_a_slice_first(fsdp, slices, monkeypatch):
    monkeypatch.setattr(meshes, "Mesh", lambda grid, *_, **__: grid)
    grid = make_mesh(fsdp, [Device(number, number % 2) for number in range(8)])
    assert [[device.slice_index for device in group] for group in grid] == slices
    assert sorted(device.id for device in grid.flat) == list(range(8))


def test_group_that_does_not_fit_is_refused_with_those_that_do():
    with pytest.raises(UserError, match=r"use one of 1, 2, 4$"):
        make_mesh(3, jax.devices())
