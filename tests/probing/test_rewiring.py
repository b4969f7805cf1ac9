"""Pairs of prompts that differ in one operand, and what the last state carries between them."""

import re

import jax
import numpy as np
import pytest

from igsm.checking import parse_problem
from igsm.data.text.vocabulary import vocabulary
from igsm.evaluation.sets import plain_set
from igsm.evaluation.user_problem import read_user_problem
from igsm.language.uses import Use
from igsm.probing.prompt_pairs import for_each_pair
from igsm.runs.config import load_config
from igsm.runs.weights import random_model
from igsm.tasks.rewiring import rewired_pairs, state_effects
from models.context import Context
from models.walk import walk
from tests.support import distances

pytestmark = pytest.mark.slow

KEYS = {"model.layers": 3, "probe.patch_pairs": 10, "probe.max_distance": 3}
CONFIG = load_config("planning", KEYS)


@pytest.mark.parametrize("preset", ["planning", "whole"])
def test_each_prompt_of_a_pair_needs_its_own_step_and_not_the_others(preset):
    config = load_config(preset, KEYS)
    problems = plain_set(config, "test")
    words, pairs = vocabulary(problems.world), rewired_pairs(config, problems)
    assert sorted(pair.distance for pair in pairs) == [1] * 10 + [2] * 10 + [3] * 10
    for pair in pairs:
        (changed,) = np.flatnonzero(np.not_equal(pair.donor, pair.receiver))
        assert pair.donor[changed] % 4 == Use.OPERAND
        steps = [words.tokens[token].strip(" .").removesuffix("<step>") for token in pair.choices]
        for prompt, (own, other) in zip(pair[:2], (steps, steps[::-1]), strict=True):
            text = re.sub("<[a-z]+>", "", words.decode(prompt))
            problem = parse_problem(read_user_problem(text, problems)[0])
            needed = distances(problem.parameters, problem.question)
            assert needed[own] == pair.distance and other not in needed
            assert not problem.parameters[own].inputs


def test_the_effect_is_that_of_running_on_from_the_donors_state(one_device):
    model, pair = (
        random_model(CONFIG, one_device),
        rewired_pairs(CONFIG, plain_set(CONFIG, "test"))[0],
    )
    donor, receiver, effects = for_each_pair(model, [pair], lambda batch: state_effects(3, batch))
    given, own = (model.states(model.embed(np.array([prompt]))) for prompt in pair[:2])
    positions = np.arange(len(pair.donor))[None]
    turn = model.positioned(own[0])[1]
    for layer in (1, 2, 3):
        after = walk(
            model.config,
            model.blocks,
            own[layer].at[0, -1].set(given[layer, 0, -1]),
            lambda depth, _: Context(model.config, depth, positions, turn, None, None),
            start=jax.numpy.asarray(layer),
        )
        first, second = np.asarray(model.logits(after.x_BTD[0, -1]))[list(pair.choices)]
        assert effects[0, layer - 1] == pytest.approx(first - second - receiver[0], abs=1e-5)
    assert effects[0, -1] == pytest.approx(donor[0] - receiver[0], abs=1e-5)
    assert abs(effects[0, 0] - effects[0, -1]) > 1e-4
