"""Reading a finished run for signs that its draws cannot be trusted."""

import statistics

import numpy as np

# Among many entries a few pass 1.01 by chance, even in a good run.
LARGEST_RHAT = 1.05
FEWEST_DRAWS = 4


def rhat(draws: np.ndarray) -> float:
    """The worst R̂ among the entries of `draws`, whose first axes are chains and samples.

    It compares the halves of all chains by the draws' ranks, in location and in spread. Vehtari and
    others, "Rank-normalization, folding, and localization: an improved R̂" (2021).
    """
    chains, half = len(draws), draws.shape[1] // 2
    halves = np.concatenate([draws[:, :half], draws[:, -half:]]).reshape(2 * chains * half, -1)
    columns = np.hstack([halves.real, halves.imag]) if np.iscomplexobj(halves) else halves
    size = len(columns)
    # Tied draws share their mean rank, so ranks come in halves.
    shares = (np.arange(2, 2 * size + 1) / 2 - 3 / 8) / (size + 1 / 4)
    scores = np.array(list(map(statistics.NormalDist().inv_cdf, shares.tolist())))

    def one(column: np.ndarray) -> float:
        _, which, counts = np.unique(column, return_inverse=True, return_counts=True)
        if len(counts) == 1:
            return 1.0
        z = scores[2 * np.cumsum(counts) - counts - 1][which].reshape(2 * chains, half)
        within, between = z.var(1, ddof=1).mean(), z.mean(1).var(ddof=1)
        return float(np.sqrt(1 - 1 / half + between / within)) if within else np.inf

    return max((max(one(x), one(np.abs(x - np.median(x)))) for x in columns.T), default=1.0)
