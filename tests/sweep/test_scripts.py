"""The Slurm and TPU scripts, with stand-ins for the clusters' commands."""

import os
import shutil
import subprocess

import pytest

from tests.support import ROOT

FLAGS = ["--config=depth_width:paper", "--workdir=a b/$(touch x);'c'"]


def run(folder, script, arguments, programs, **environment):
    for name, body in programs.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"#!/bin/bash\n{body}\n")
        (folder / name).chmod(0o755)
    environment["PATH"] = f"{folder}{os.pathsep}{os.environ['PATH']}"
    command = ["bash", ROOT / "scripts" / script, *arguments]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    return done.returncode, done.stdout.splitlines()


@pytest.mark.parametrize(
    ("ending", "status", "after"),
    [
        ("exit 1", 1, []),
        ("exit 2", 2, []),
        ("exit 75", 75, ["requeue 40_7"]),
        ("kill $PPID; exit 75", 75, []),
    ],
)
def test_a_slurm_job_runs_its_cell_and_requeues_only_at_its_time_limit(
    tmp_path, ending, status, after
):
    programs = {"srun": f'printf "%s\\n" "$@"; {ending}', "scontrol": 'echo "$@"'}
    job = {"SLURM_JOB_ID": "48", "SLURM_ARRAY_JOB_ID": "40", "SLURM_ARRAY_TASK_ID": "7"}
    job["SLURM_CPUS_PER_TASK"] = "32"
    expected = ["--cpus-per-task=32", ".venv/bin/igsm", "sweep", *FLAGS, "--index=7", *after]
    assert run(tmp_path, "sweep_slurm.sh", FLAGS, programs, **job) == (status, expected)


def test_the_tpu_script_hands_its_flags_to_the_hosts_as_text(tmp_path):
    programs = {
        "git": ":",
        "gcloud": 'last=${!#}; if [[ $last = *nohup* ]]; then eval "${last#--command=}"; wait; fi',
        "igsm/.venv/bin/igsm": 'printf "%s\\n" "$@"',
    }
    assert run(tmp_path, "sweep_tpu.sh", ["pod", "zone", *FLAGS], programs)[0] == 0
    received = (tmp_path / "igsm/sweep.log").read_text().splitlines()
    assert received == ["sweep", "--distributed", *FLAGS]


def test_a_host_installs_the_pinned_versions_into_the_checkouts_environment(tmp_path):
    (tmp_path / "scripts").mkdir()
    script = shutil.copy(ROOT / "scripts/install_host.sh", tmp_path / "scripts")
    status, (_, installed) = run(
        tmp_path, script, ["tpu"], {"python3": ":", ".uv/bin/uv": 'echo "$@"'}
    )
    assert status == 0 and installed.endswith(" .[tpu] gcsfs")
    assert "--python .venv/bin/python --constraint constraints/3.12.txt" in installed
