"""Split R-hat and the effective sample size, from chains that stay on their ranks."""

import numpy as np

from mpicpab.arrays import Array
from mpicpab.parallel.ranks import Ranks


def convergence(chains: Array, ranks: Ranks) -> tuple[Array, Array]:
    """R-hat and the effective sample size of each column of this rank's chains (chains, draws, columns).

    Each chain is split in halves. The size sums autocorrelations by Geyer's initial monotone sequence.
    """
    length, columns = chains.shape[1] // 2, chains.shape[2]
    if length < 4:
        return np.full(columns, np.inf), np.zeros(columns)
    halves = np.concatenate([chains[:, :length], chains[:, -length:]])
    means = ranks.allgather(halves.mean(axis=1))
    spectrum = np.fft.rfft(halves - halves.mean(axis=1, keepdims=True), 2 * length, axis=1)
    power = ranks.sum(np.sum(spectrum.real**2 + spectrum.imag**2, axis=0)) / len(means)
    autocovariance = np.fft.irfft(power, axis=0)[:length] / length

    within = autocovariance[0] * length / (length - 1)
    total = autocovariance[0] + means.var(axis=0, ddof=1)
    moving = within > 1e-24 * np.mean(means**2, axis=0)
    within, total = np.where(moving, within, 1.0), np.where(moving, total, 1.0)
    correlation = 1 - (within - autocovariance) / total
    correlation[0] = 1
    paired = correlation[: length - length % 2].reshape(-1, 2, columns).sum(axis=1)
    time = np.maximum(2 * np.minimum.accumulate(paired.clip(0), axis=0).sum(axis=0) - 1, 1.0)
    return np.where(moving, np.sqrt(total / within), np.inf), moving * len(means) * length / time
