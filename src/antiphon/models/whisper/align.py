"""Token times, by dynamic time warping over the decoder's attention to the audio."""

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

# The exchanges that bring the median of seven values to the middle. numpy would sort each window apart.
_MEDIAN_NETWORK = (0, 5), (0, 3), (1, 6), (2, 4), (0, 1), (3, 5), (2, 6), (2, 3), (3, 6), (4, 5), (1, 4), (1, 3), (3, 4)


def token_starts(scores: Tensor) -> list[int]:
    """[heads, tokens, audio positions] -> the audio position at which each token begins"""
    attention = scores.softmax(dim=2).numpy()
    attention -= attention.mean(axis=1, keepdims=True)
    attention /= np.sqrt(np.square(attention).mean(axis=1, keepdims=True)) + 1e-10
    return _warp(-_running_median(attention.mean(axis=0)).astype(np.float64))


def _running_median(rows: NDArray[np.float32]) -> NDArray[np.float32]:
    """Of seven neighbours in a row."""
    padded = np.pad(rows, ((0, 0), (3, 3)), "edge")
    window = [padded[:, shift : shift + rows.shape[1]] for shift in range(7)]
    for low, high in _MEDIAN_NETWORK:
        window[low], window[high] = np.minimum(window[low], window[high]), np.maximum(window[low], window[high])
    return window[3]


def _warp(cost: NDArray[np.float64]) -> list[int]:
    """Where the cheapest monotonic path from corner to corner enters each row of [tokens, positions]."""
    tokens, positions = cost.shape
    above = np.concatenate([[0], np.full(positions, np.inf)])  # best totals of the row above, from column -1
    entered = np.empty((tokens, positions), np.int64)  # where the best path to a cell entered its row
    diagonal = np.empty((tokens, positions), bool)
    for token in range(tokens):
        # Entering at column k and running on to j costs entry[k] + running[j], so a running minimum solves the row.
        running = np.cumsum(cost[token])
        diagonal[token] = above[:-1] <= above[1:]
        entry = np.minimum(above[:-1], above[1:]) - (running - cost[token])
        best = np.minimum.accumulate(entry)
        entered[token] = np.maximum.accumulate(np.where(entry == best, np.arange(positions), 0))
        above = np.concatenate([[np.inf], best + running])
    starts, column = [], positions - 1
    for token in reversed(range(tokens)):
        starts.append(int(entered[token, column]))
        column = max(0, starts[-1] - int(diagonal[token, starts[-1]]))
    return starts[::-1]
