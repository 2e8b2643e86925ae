"""Image embeddings: MNIST's digits (LeCun, Cortes and Burges) through timm's ResNet-18, which was trained on ImageNet.

The network is small enough to run in NumPy, which spares the benchmark a deep-learning framework.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks.datasets import Arrays, cached, downloaded, real

_MODEL = "timm/resnet18.a1_in1k"
_MEANS, _DEVIATIONS = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
_BATCH = 100
Weights = dict[str, np.ndarray]


@cached
def digits(n: int, queries: int) -> Arrays:
    """The 256 pooled features of the third stage, for training and test digits padded to 32 pixels a side.

    On such small images the fourth stage's are nearly all 0, and tell the digits apart far less well.
    """
    from safetensors.numpy import load_file

    X, Q = real("mnist", queries)
    weights, images = load_file(downloaded(_MODEL, "model.safetensors")), np.vstack([X[:n], Q]).reshape(-1, 28, 28, 1)
    features = np.vstack([_features(weights, batch) for batch in np.array_split(images, len(images) // _BATCH)])
    return features[:n], features[n:]


def _features(weights: Weights, images: np.ndarray) -> np.ndarray:
    x = (_padded(images, 2) / np.float32(255) - _MEANS) / _DEVIATIONS
    x = _windows(_convolved(weights, "conv1", "bn1", x, 2).clip(0), 3, 2).max(axis=(3, 4))
    for layer in range(1, 4):
        for block in range(2):
            name, stride = f"layer{layer}.{block}", 2 if layer > 1 and block == 0 else 1
            inner = _convolved(weights, f"{name}.conv1", f"{name}.bn1", x, stride).clip(0)
            if stride > 1:
                x = _convolved(weights, f"{name}.downsample.0", f"{name}.downsample.1", x, stride)
            x = (x + _convolved(weights, f"{name}.conv2", f"{name}.bn2", inner, 1)).clip(0)
    return x.mean(axis=(1, 2))


def _convolved(weights: Weights, convolution: str, norm: str, x: np.ndarray, stride: int) -> np.ndarray:
    """A convolution and its batch normalisation, with the channels last."""
    filters = weights[f"{convolution}.weight"]
    x = np.tensordot(_windows(x, filters.shape[2], stride), filters.transpose(2, 3, 1, 0), 3)
    scale = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
    return (x - weights[f"{norm}.running_mean"]) * scale + weights[f"{norm}.bias"]


def _windows(x: np.ndarray, size: int, stride: int) -> np.ndarray:
    windows = sliding_window_view(_padded(x, size // 2), (size, size), axis=(1, 2))
    return np.moveaxis(windows[:, ::stride, ::stride], 3, -1)


def _padded(x: np.ndarray, margin: int) -> np.ndarray:
    return np.pad(x, [(0, 0), (margin, margin), (margin, margin), (0, 0)])
