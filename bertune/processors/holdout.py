"""A dev set taken out of the training set."""

import re
from collections.abc import Sequence

import numpy as np
import numpy.typing as npt

from bertune.errors import SettingError, excerpt
from bertune.settings import Settings, setting

DEFAULT_DEV_FRACTION = 0.1


class HoldoutOptions(Settings):
    """Tasks that read your own files."""

    dev_fraction: float = setting(DEFAULT_DEV_FRACTION, "The share held out when there is no dev file.", 0.001, 0.9)


class TrainFilesOptions(HoldoutOptions):
    """Tasks that read your own files."""

    more_train_files: str | None = setting(None, "Comma-separated files to train on too. Repeating train_file sets it.")
    dev_fold: str | None = setting(None, "Hold out one part of several, such as 2/5. num_folds does so for each.")


def stratified_holdout(strata: Sequence[int], fraction: float, seed: int) -> npt.NDArray[np.bool_]:
    """Which examples go to dev: `fraction` of each stratum, with remainders carried over, and never all of one."""
    numbers = np.asarray(strata)
    order = np.lexsort((np.random.RandomState(seed).permutation(len(numbers)), numbers))
    held_out = np.zeros(len(numbers), bool)
    seen = taken = 0
    for members in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1):
        seen += len(members)
        owed = max(round(seen * fraction), 1) - taken
        count = max(min(owed, int(np.ceil(len(members) * fraction)), len(members) - 1), 0)
        held_out[members[:count]] = True
        taken += count
    return held_out


def stratified_fold(strata: Sequence[int], fold: str, seed: int) -> npt.NDArray[np.bool_]:
    """Which examples are in a fold such as `2/5`. Each stratum is dealt out to the folds in turn."""
    match = re.fullmatch(r"([0-9]{1,3})/([0-9]{1,3})", fold)
    if not match or not 1 <= int(match[1]) <= int(match[2]) > 1:
        raise SettingError("dev_fold", f"must be like 2/5, not {excerpt(fold)}.")
    order = np.lexsort((np.random.RandomState(seed).permutation(len(strata)), np.asarray(strata)))
    return np.isin(np.arange(len(strata)), order[int(match[1]) - 1 :: int(match[2])])
