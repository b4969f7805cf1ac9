"""Checks decoding with the cache, on every device, against full passes that use none."""

import jax
import numpy as np
from scipy import special

from igsm.evaluation.decoding import decode
from igsm.evaluation.searches import Decoder, Texts
from igsm.runs.config import load_config
from igsm.runs.mesh import batch_sharding, place, to_host
from igsm.runs.weights import random_model
from igsm.selftest.setting import Failure, Setting, within
from models import Transformer

NO_END = -1  # no token ends a text
_SENSITIVE = {"model.init_std": 0.3, "model.embedding_std": 0.3}  # so that all of a text matters
# An accelerator reads its cache in blocks of 512 slots. Texts end in the first, grow into the
# second, and begin there. With fewer lanes than prompts, some take over a used lane.
_CONTEXT, _PROMPTS, _WRITTEN, _LANES = 640, np.array([600, 505, 37, 1], np.int32), 12, 3
_forward = jax.jit(Transformer.__call__)


def cached_decoding(setting: Setting) -> str:
    """Each token that greedy decoding writes must be the likeliest in a full pass too."""
    model, texts = _decoded(setting, Decoder())
    places, shortfalls = _PROMPTS[:, None] + np.arange(_WRITTEN), []
    rows = np.arange(len(_PROMPTS))[:, None]
    for tokens in np.unique(texts, axis=0):
        logits = np.asarray(_forward(model, tokens))[rows, places - 1]
        chosen = np.take_along_axis(logits, tokens[rows, places, None], -1)[..., 0]
        shortfalls.append(logits.max(-1) - chosen)
    return within(np.max(shortfalls), 1e-3, "the written tokens' logits fall short of the best")


def beam_search(setting: Setting) -> str:
    """So cold that it draws nothing, it must find what a plain beam search does."""
    decoder = Decoder("beam", temperature=1e-6)
    model, texts = _decoded(setting, decoder)
    expected = [
        _plain_beam_search(model, tokens, length, decoder.beams)
        for tokens, length in zip(_tokens(model), _PROMPTS, strict=True)
    ]
    if wrong := np.count_nonzero((texts != expected).any((1, 2))):
        raise Failure(f"{wrong} device(s) write other texts than a search with no cache")
    return f"{decoder.beams} beams write the same texts as a search with no cache, on every device"


def _tokens(model: Transformer) -> np.ndarray:
    """With this seed, no choice between beams is near enough for rounding to decide it."""
    shape = (len(_PROMPTS), _CONTEXT)
    return np.random.default_rng(1).integers(0, model.config.vocab_size, shape, np.int32)


def _decoded(setting: Setting, decoder: Decoder) -> tuple[Transformer, np.ndarray]:
    """The model on the host, and each device's texts for the same prompts."""
    mesh = setting.mesh
    model = random_model(load_config("smoke", _SENSITIVE), mesh)
    tokens, lengths = np.tile(_tokens(model), (mesh.size, 1)), np.tile(_PROMPTS, mesh.size)
    requests = (Texts(tokens, lengths), np.zeros((len(lengths), 2), np.uint32))  # type: ignore[arg-type]
    inputs = place(requests, batch_sharding(mesh))
    texts = decode(model, *inputs, decoder, NO_END, mesh, _WRITTEN, _LANES)
    return jax.device_get(model), to_host(texts.tokens).reshape(mesh.size, -1, _CONTEXT)


def _plain_beam_search(
    model: Transformer, tokens: np.ndarray, given: int, beams: int
) -> np.ndarray:
    texts, scores = np.tile(tokens, (beams, 1)), np.r_[0, np.full(beams - 1, -np.inf)]
    for at in range(given, given + _WRITTEN):
        steps = special.log_softmax(np.asarray(_forward(model, texts))[:, at - 1], axis=-1)
        totals = (scores[:, None] + steps).ravel()
        best = np.argsort(-totals)[:beams]
        parents, token = np.divmod(best, steps.shape[-1])
        texts, scores = texts[parents], totals[best]
        texts[:, at] = token
    return texts[0]
