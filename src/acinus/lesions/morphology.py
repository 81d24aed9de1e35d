"""Morphological closing with a disk on bit-packed masks, which is several times as fast as OpenCV's."""

import math

import numpy as np

from acinus.geometry import Array

PACKED_BYTE_PX = 8
PACKED_WORD_PX = 64


def close_mask(mask: Array, radius_px: int) -> Array:
    """Return the closing of a uint8 mask with the disk x² + y² ≤ `radius_px`², as zeros and ones.

    The result is exact only at more than twice `radius_px` from the edges of `mask`.
    """
    row_count, column_count = mask.shape
    word_count = math.ceil(column_count / PACKED_WORD_PX)
    byte_count = math.ceil(column_count / PACKED_BYTE_PX)
    packed_mask = np.zeros((row_count, word_count * PACKED_WORD_PX // PACKED_BYTE_PX), np.uint8)
    packed_mask[:, :byte_count] = np.packbits(mask, axis=1, bitorder="little")
    words = _dilate_with_disk(packed_mask.view("<u8"), radius_px)
    # Erosion is the dilation of the complement.
    words = ~_dilate_with_disk(~words, radius_px)
    return np.unpackbits(words.view(np.uint8), axis=1, count=column_count, bitorder="little")


def _dilate_with_disk(words: Array, radius_px: int) -> Array:
    """Return the union of copies of the mask, each shifted to a row of the disk and dilated to its width."""
    row_count = len(words)
    dilated_words = np.zeros_like(words)
    widened_words = words
    half_width_px = 0
    for row_shift in range(min(radius_px, row_count - 1), -1, -1):
        while half_width_px < math.isqrt(radius_px**2 - row_shift**2):
            widened_words = _dilate_horizontally(widened_words)
            half_width_px += 1
        dilated_words[row_shift:] |= widened_words[: row_count - row_shift]
        dilated_words[: row_count - row_shift] |= widened_words[row_shift:]
    return dilated_words


def _dilate_horizontally(words: Array) -> Array:
    """Dilate by one pixel. A row's end carries into the next row's start, within the inexact margin."""
    flat_words = words.ravel()
    dilated_words = flat_words | flat_words << 1 | flat_words >> 1
    dilated_words[1:] |= flat_words[:-1] >> (PACKED_WORD_PX - 1)
    dilated_words[:-1] |= flat_words[1:] << (PACKED_WORD_PX - 1)
    return np.asarray(dilated_words.reshape(words.shape))
