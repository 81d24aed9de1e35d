"""A reference implementation of VISTA on whole arrays, from its paper and program.

The benchmarks also import it in VISTA's own environment: Python 3.7 with Keras 2.2.4, and no OpenCV.
"""

import numpy as np

FILE_STEMS = ("MicePan-Normal-10ADM-2Ductal", "MicePan-ADM-10Normal-2Ductal", "MicePan-Ductal-5ADM-5Normal")
THRESHOLDS = (0.3, 0.5, 0.7)
TARGET_MEAN = (61.77, 19.99, -18.96)
TARGET_SD = (11.03, 6.85, 9.26)
TILE_PX = 512
TILE_STRIDE_PX = 256


def build_unet(keras):
    def convolve_twice(features, filter_count):
        for _ in range(2):
            layer = keras.layers.Conv2D(
                filter_count, 3, padding="same", activation="relu", kernel_initializer="he_normal"
            )
            features = layer(features)
        return features

    image = keras.Input((None, None, 3))
    features = keras.layers.Lambda(lambda x: x / 255)(image)
    skip_connections = []
    for filter_count in (8, 16, 32, 64):
        skip_connections.append(convolve_twice(features, filter_count))
        features = keras.layers.MaxPooling2D(2)(skip_connections[-1])
    features = convolve_twice(features, 128)
    for filter_count in (64, 32, 16, 8):
        upsampled = keras.layers.Conv2DTranspose(filter_count, 2, strides=2, padding="same")(features)
        features = convolve_twice(keras.layers.concatenate([upsampled, skip_connections.pop()]), filter_count)
    return keras.Model(image, keras.layers.Conv2D(1, 1, activation="sigmoid")(features))


def normalize_stain(rgb):
    """Stretch the lightness of one crop, and apply Reinhard normalization to its tissue."""
    import cv2

    tissue_mask = (rgb <= 200).any(axis=2)
    lab = cv2.cvtColor(rgb, cv2.COLOR_RGB2LAB)
    lab[..., 0] = np.clip(255.0 * lab[..., 0] / np.percentile(lab[..., 0], 95), 0, 255)
    lab = cv2.cvtColor(cv2.cvtColor(lab, cv2.COLOR_LAB2RGB), cv2.COLOR_RGB2LAB)
    lab = (lab - np.array([0, 128, 128])) / [2.55, 1, 1]
    lab = (lab - lab[tissue_mask].mean(axis=0)) / lab[tissue_mask].std(axis=0) * TARGET_SD + TARGET_MEAN
    lab = np.clip(lab * [2.55, 1, 1] + [0, 128, 128], 0, 255).astype(np.uint8)
    return np.where(tissue_mask[..., None], cv2.cvtColor(lab, cv2.COLOR_LAB2RGB), rgb)


def predict_probabilities(network, rgb):
    return network.predict(rgb[None].astype(np.float32), verbose=0)[0, ..., 0]


def predict_tiled(network, rgb):
    """Return the mean probability over overlapping tiles."""
    probability_sums = np.zeros(rgb.shape[:2])
    tile_counts = np.zeros(rgb.shape[:2])
    for top in range(0, rgb.shape[0] - TILE_PX + 1, TILE_STRIDE_PX):
        for left in range(0, rgb.shape[1] - TILE_PX + 1, TILE_STRIDE_PX):
            tile = np.s_[top : top + TILE_PX, left : left + TILE_PX]
            probability_sums[tile] += predict_probabilities(network, rgb[tile])
            tile_counts[tile] += 1
    return probability_sums / tile_counts


def assign_classes(probabilities, rgb):
    """Return 0 for white pixels, else the first class that reaches its threshold, else 4."""
    class_masks = [channel >= THRESHOLDS[index] for index, channel in enumerate(probabilities)]
    return np.select([(rgb >= 200).all(axis=2), *class_masks], [0, 1, 2, 3], 4)
