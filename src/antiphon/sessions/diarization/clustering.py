"""Groups the embeddings of short windows by speaker, without being told how many there are."""

import warnings

import numpy as np
from numpy.typing import NDArray

Vectors = NDArray[np.float32]  # [count, 256]

MAX_SPEAKERS = 12
# Both were chosen on conversations made from LibriSpeech, which `antiphon bench speakers` also makes.
_SAME_VOICE = 0.88
_KNOWN_VOICE = 0.75
_MIN_WINDOWS, _MAX_WINDOWS = 4, 2000  # of a speaker; and that are clustered


def voices_in(embeddings: Vectors, spans: NDArray[np.int64], count: int | None, known: Vectors) -> Vectors:
    """The centres of the most clusters that all sound different. spans: [windows, 2]"""
    from sklearn.cluster import KMeans

    step = -(-len(embeddings) // _MAX_WINDOWS)
    embeddings, (starts, ends) = embeddings[::step], spans[::step].T
    are_apart = ((starts[:, None] >= ends) | (ends[:, None] <= starts)).astype(np.float32)
    cosines = embeddings @ embeddings.T * are_apart  # windows that share audio are alike for that reason alone
    most = min(count, len(embeddings)) if count else min(MAX_SPEAKERS, len(embeddings) // _MIN_WINDOWS)
    for clusters in range(most, 1, -1):
        with warnings.catch_warnings(action="ignore"):  # of windows that are all the same
            labels = KMeans(clusters, n_init=5, random_state=0).fit_predict(embeddings)
        members = (labels[:, None] == np.unique(labels)).astype(np.float32)  # [windows, clusters]
        centres, pairs = unit(members.T @ embeddings), members.T @ are_apart @ members
        if count:
            return centres
        if members.sum(axis=0).min() >= _MIN_WINDOWS and pairs.all():
            # Measured against each cluster's likeness to itself, so that noise does not make two people of one.
            means = members.T @ cosines @ members / pairs
            are_same = means >= _SAME_VOICE * np.sqrt(np.outer(means.diagonal(), means.diagonal()))
            named = list(matches(centres, known))
            are_same[np.ix_(named, named)] = False
            if not np.triu(are_same, 1).any():
                return centres
    return unit(embeddings.sum(axis=0, keepdims=True))


def matches(voices: Vectors, known: Vectors) -> dict[int, int]:
    """Pairs of a voice and a known one, each of which is the other's nearest."""
    cosines = voices @ known.T
    nearest = enumerate(cosines.argmax(axis=1).tolist() if cosines.size else ())
    return {own: other for own, other in nearest if cosines[own, other] >= max(_KNOWN_VOICE, cosines[:, other].max())}


def unit(vectors: Vectors) -> Vectors:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-9)
