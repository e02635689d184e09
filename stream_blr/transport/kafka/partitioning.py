"""The partition that Kafka's Java producer chooses for a key."""

from collections.abc import Sequence

import numpy as np

_SEED, _FACTOR = np.uint32(0x9747B28C), np.uint32(0x5BD1E995)


def partitions_for(keys: Sequence[bytes], count: int) -> list[int]:
    """MurmurHash2 of a whole column, whose keys are short. A cache would cost a large fleet 250 bytes a sensor."""
    if not keys or count == 1:
        return [0] * len(keys)
    sizes = np.fromiter(map(len, keys), np.uint32, len(keys))
    whole_words = sizes // 4
    # Padded with zeros, so the word after a key's whole ones is its tail.
    words = np.array(keys, f"S{4 * int(whole_words.max()) + 4}").view("<u4").reshape(len(keys), -1)
    hashes = sizes ^ _SEED
    for place, word in enumerate(words.T[:-1]):
        mixed = word * _FACTOR
        hashes = np.where(place < whole_words, hashes * _FACTOR ^ (mixed ^ mixed >> 24) * _FACTOR, hashes)
    hashes = np.where(sizes % 4, (hashes ^ words[np.arange(len(keys)), whole_words]) * _FACTOR, hashes)
    hashes = (hashes ^ hashes >> 13) * _FACTOR
    numbers: list[int] = (((hashes ^ hashes >> 15) & 0x7FFFFFFF) % count).tolist()
    return numbers
