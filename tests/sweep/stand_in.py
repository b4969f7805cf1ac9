"""Stands in for `igsm` as a sweep's child: it leaves the same files, and imports no JAX.

A file `CELL.COMMAND` in the control folder says how that stage goes wrong, once.
"""

import json
import os
import signal
import sys
import time
from pathlib import Path

control, versions, command = Path(sys.argv[1]), json.loads(sys.argv[2]), sys.argv[3]
flags = dict(word[2:].partition("=")[::2] for word in sys.argv[4:])
config = {key.removeprefix("config."): flags[key] for key in flags if key.startswith("config.")}
run = Path(flags.get("workdir", "all"))


def write(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value) + "\n")


def wait_for(condition):
    for _ in range(6000):
        if condition():
            return
        time.sleep(0.02)
    sys.exit("waited in vain")


call = {"cell": run.name, "command": command, "flags": flags, "pid": os.getpid()}
call["gpus"] = os.environ.get("CUDA_VISIBLE_DEVICES")
call["share"] = float(os.environ["IGSM_HOST_SHARE"])
with (control / "calls").open("a") as calls:
    calls.write(json.dumps(call) + "\n")
if command == "train":
    write(run / "config.json", {"versions": versions, **config})

order = control / f"{run.name}.{command}"
action = order.read_text() if order.exists() else ""
order.unlink(missing_ok=True)
if action == "mistake":
    print("some progress\nigsm: a mistake\nnoise at exit", file=sys.stderr)
    sys.exit(2)
if action == "killed":
    os.kill(os.getpid(), signal.SIGKILL)
if action == "terminated":
    os.kill(os.getpid(), signal.SIGTERM)
if action in ("SIGTERM", "SIGINT"):  # to the sweep, which must pass it on
    signal.signal(signal.Signals[action], lambda n, _: sys.exit(75 if n == signal.SIGTERM else 130))
    os.kill(os.getppid(), signal.Signals[action])
    wait_for(lambda: False)
if action == "meet":
    (control / f"{run.name}.here").touch()
    wait_for(lambda: len(list(control.glob("*.here"))) == 2)
    write(run / "cores.json", sorted(os.sched_getaffinity(0)))

if command == "train":
    info = {"id": str(os.getpid()), "step": 20, "config": config, "checksums": {}}
    write(run / "checkpoints/20/info/metadata", info)
    write(run / "metrics.jsonl", {"step": 20})
if command == "eval":
    identity = json.loads((run / "checkpoints/20/info/metadata").read_text())["id"]
    for task in flags["tasks"].split(","):
        line = {"checkpoint": identity, "settings": config["eval.problems"]}
        write(run / f"eval/20/{task}.jsonl", line)
