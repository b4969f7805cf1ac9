"""A probe's belief, at each layer, that each parameter is needed; and how far to trust it."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import expit

from igsm.checking import ParsedProblem
from igsm.data import World
from igsm.data.records import names_of, records_of, slot_names
from igsm.data.settings import Style
from igsm.data.text.wording import categories
from igsm.evaluation.evaluated import EvaluatedModel, draw
from igsm.evaluation.sets import plain_set
from igsm.evaluation.user_problem import prompt_of
from igsm.probing import streams
from igsm.probing.definitions import Query
from igsm.probing.needed_set import NeededSet
from igsm.probing.probe_group import ProbeGroup
from igsm.probing.queries import HARD_NEGATIVES, Labelled
from igsm.probing.samples import assemble
from igsm.tasks.layers import layer_probe
from igsm.viewer.problems import Shown

_TEST_PROBLEMS, _FEWEST_CASES, _RESAMPLES = 512, 20, 1_000


class Beliefs:
    """Of the probe that the task "layers" fits with the same keys, and of its untrained control."""

    def __init__(self, evaluated: EvaluatedModel) -> None:
        config = evaluated.config
        self._config, self._trained_on = config, plain_set(config)
        self._probe = layer_probe(evaluated)

    def percents(self, problems: Sequence[Shown]) -> list[list[list[int | None]] | None]:
        """For each problem, [layers, nodes]; or None if the probe cannot be asked about it."""
        askable = [each for each in problems if _is_like_ours(self._trained_on.world, each)]
        odds = iter(self.log_odds(askable, [each.parsed.mentioned for each in askable]))
        return [
            list(map(_as_percents, next(odds)[0])) if each in askable else None for each in problems
        ]

    def quality(self, split: str) -> dict[str, Any]:
        """Balanced accuracies by distance, on problems that are neither fitted on nor shown."""
        config, problems = self._config, plain_set(self._config, split)
        (chunk,) = draw(config, problems, _TEST_PROBLEMS, streams.TESTING)
        tested = [Shown.of("", record) for record in records_of(problems.world, chunk)]
        negatives, cases = HARD_NEGATIVES, [_cases(each.parsed, True) for each in tested]
        if sum(x is None for each in cases for x in each.values()) < _FEWEST_CASES:
            negatives, cases = "unneeded in graph", [_cases(each.parsed, False) for each in tested]
        odds = self.log_odds(tested, [list(each) for each in cases])
        distances = range(1, config.probe.max_distance + 1)
        return {
            "method": config.probe.layer_method,
            "layers": self._probe.layers,
            "tested": f"{len(tested)} {problems.name} problems of the {split} split",
            "set": problems.name,
            "negatives": negatives,
            "distances": by_distance([list(x.values()) for x in cases], odds, distances),
        }

    def log_odds(self, problems: Sequence[Shown], asked: Sequence[list[str]]) -> list[np.ndarray]:
        """For each problem, [2, layers, asked]: for equally common classes, trained model first."""
        if not problems:
            return []
        prompts = [prompt_of(each.record, self._trained_on)[1:] for each in problems]
        tokens_NT = np.zeros((len(problems), max(map(len, prompts)) + 1), np.int32)
        slots_NS = np.full((len(problems), max(1, *map(len, asked))), -1)
        for at, (each, prompt, names) in enumerate(zip(problems, prompts, asked, strict=True)):
            slot_of = {name: slot for slot, name in slot_names(each.record["layers"]).items()}
            tokens_NT[at, : len(prompt)] = prompt
            slots_NS[at, : len(names)] = [slot_of[name] for name in names]
        structures = [each.record["layers"] for each in problems]
        if isinstance(self._probe, NeededSet):
            named = names_of(self._trained_on.world, structures)
            odds = self._probe.log_odds(tokens_NT, self._probe.heads_of(named, slots_NS))
            odds = odds[:, np.subtract(self._probe.layers, 1)]
        else:
            odds = self._by_samples(self._probe, structures, tokens_NT, slots_NS)
        return [odds[:, :, at, : len(names)] for at, names in enumerate(asked)]

    def _by_samples(
        self, group: ProbeGroup, structures: list[dict], tokens_NT: np.ndarray, slots_NS: np.ndarray
    ) -> np.ndarray:
        """A problem takes several rows, each with as many samples as the probe was fitted on."""
        config, style = self._config, Style.of(self._trained_on)
        count = config.probe.samples_per_problem
        slots_NS = np.pad(slots_NS, ((0, 0), (0, -slots_NS.shape[1] % count)), constant_values=-1)
        slots = slots_NS.reshape(-1, count)
        rows = np.arange(len(slots)) * count // slots_NS.shape[1]
        # Batches come sorted by length, so each sample's label is its place.
        places = np.arange(slots.size).reshape(*slots.shape, 1)
        queries = Query(*map(jnp.asarray, (slots.clip(0), 0 * slots, 0 * slots)))
        drawn = Labelled(queries, *map(jnp.asarray, (slots >= 0, places, places)))
        names = names_of(style.world, [structures[row] for row in rows])
        made = assemble(
            style, "question", False, config.probe.markers, names, tokens_NT[rows], drawn
        )
        odds = np.zeros((2, len(self._probe.layers), slots.size))
        shift = 0 if group.probes[0].balanced else np.log(group.rarities[0])
        for batch in streams.batches(
            group.evaluated, streams.for_model(config, jax.device_get(made))
        ):
            logits = np.stack([read(batch)[:, batch.valid, 0] for read in group.readers]) + shift
            odds[..., batch.labels[batch.valid, 0]] = logits[..., 1] - logits[..., 0]
        return odds.reshape(*odds.shape[:2], *slots_NS.shape)


def _as_percents(log_odds: np.ndarray) -> list[int | None]:
    """A head whose parameter no fitting problem had is all zeros, and believes nothing."""
    return [round(100 * float(expit(each))) if each else None for each in log_odds]


def _is_like_ours(world: World, shown: Shown) -> bool:
    """A typed problem may have more items in a layer than a generated one, or later names."""
    names = {x: items[:4] if world.ordered_names else items for x, items in categories(world)}
    layers = shown.record["layers"].items()
    return all(len(own) <= 4 and set(own) <= set(names.get(x, ())) for x, own in layers)


def _cases(problem: ParsedProblem, hard: bool) -> dict[str, int | None]:
    """Each needed parameter but the question with its distance, and each negative with None."""
    used = {each for name in problem.mentioned for each in problem.parameters[name].inputs}
    distances = problem.distances
    names = (x for x in problem.mentioned if x != problem.question and (x in used or not hard))
    return {name: distances.get(name) for name in names}


def by_distance(
    cases: Sequence[Sequence[int | None]], log_odds: Sequence[np.ndarray], distances: range
) -> list[dict[str, Any]]:
    """A layer beats the control, which is the untrained model's best layer, if the 95% interval of
    their difference is above zero. It is a bootstrap over problems."""
    each = np.full(len(cases), 1 / len(cases))
    draws_RN = np.random.default_rng(0).multinomial(len(cases), each, _RESAMPLES)
    weights_RN = np.concatenate([np.ones((1, len(cases))), draws_RN])

    def accuracy(distance: int | None) -> tuple[int, np.ndarray]:
        chosen = [np.array([x == distance for x in own], bool) for own in cases]
        guesses = (odds[..., own] > 0 for odds, own in zip(log_odds, chosen, strict=True))
        right_NML = np.array([(guess != (distance is None)).sum(-1) for guess in guesses])
        counts_N = np.array([own.sum() for own in chosen])
        totals_R11 = (weights_RN @ counts_N).clip(1)[:, None, None]
        return int(counts_N.sum()), np.tensordot(weights_RN, right_NML, 1) / totals_R11

    found, (negatives, on_negatives) = [], accuracy(None)
    for distance in distances:
        count, on_needed = accuracy(distance)
        if min(count, negatives) >= _FEWEST_CASES:
            probe_RL, control_RL = ((on_needed + on_negatives) / 2).swapaxes(0, 1)
            control_R = control_RL[:, control_RL[0].argmax()]
            least_L = np.quantile((probe_RL - control_R[:, None])[1:], 0.025, axis=0)
            about = {"distance": distance, "n": count, "control": round(float(control_R[0]), 4)}
            found.append(about | {"accuracy": probe_RL[0].round(4).tolist()})
            found[-1]["beats"] = (least_L > 0).tolist()
    return found
