"""Token times, by dynamic time warping over the decoder's attention to the audio."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from torch import Tensor

_MEDIAN_POSITIONS = 7


def token_starts(scores: Tensor) -> list[int]:
    """[heads, tokens, audio positions] -> the audio position at which each token begins"""
    attention = scores.softmax(dim=2).numpy()
    attention = attention - attention.mean(axis=1, keepdims=True)
    attention = (attention / (np.sqrt(np.square(attention).mean(axis=1, keepdims=True)) + 1e-10)).mean(axis=0)
    reach = _MEDIAN_POSITIONS // 2
    windows = sliding_window_view(np.pad(attention, ((0, 0), (reach, reach)), "edge"), _MEDIAN_POSITIONS, axis=1)
    return _warp(-np.sort(windows)[:, :, reach].astype(np.float64))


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
