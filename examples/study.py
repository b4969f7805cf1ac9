"""Does depth help among distractors, at equal FLOPs? One seed and short runs settle nothing.

python examples/study.py runs/study [PRESET [STEPS]]
"""

import collections
import statistics
import sys

import optax

import igsm


def lion(schedule: optax.Schedule) -> optax.GradientTransformation:
    return optax.lion(schedule, weight_decay=0.1)


def main(folder: str, preset: str = "planning", steps: str = "1000") -> None:
    recipe = {"train.optimizer": f"{__file__}:lion", "train.learning_rate": 3e-4}
    recipe |= {"train.schedule": "wsd", "eval.ops": ()}
    shapes = {f"{n}-layers": recipe | {"model.layers": n} for n in (2, 4)}
    for name, keys in shapes.items():
        igsm.train(igsm.load_config(preset, keys | {"train.steps": steps}), f"{folder}/{name}")

    short = {name: igsm.Run.open(f"{folder}/{name}") for name in shapes}
    budget = 2 * max(run.flops(int(steps)) for run in short.values())
    for name, run in short.items():
        longer = {"train.steps": round(budget / run.flops(1)), "train.continue_from": run.path}
        igsm.train(igsm.load_config(preset, shapes[name] | longer), f"{folder}/{name}-longer")
        igsm.evaluate(f"{folder}/{name}-longer", ["accuracy"])

    verdicts = collections.defaultdict(list)
    for x in igsm.outcomes(folder):
        verdicts[min(x["distractors"], 10), x["model.layers"], x["flops"]].append(x["correct"])
    print("distractors  layers     FLOPs  problems  accuracy")
    for (count, layers, flops), each in sorted(verdicts.items()):
        label, share = f"{count}{'+' * (count == 10)}", statistics.fmean(each)
        print(f"{label:>11}  {layers:6}  {flops:8.2e}  {len(each):8}  {share:8.1%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
