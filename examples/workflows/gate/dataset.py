"""Handwritten digits, of which every fourth is kept for the test."""

import numpy as np
from sklearn.datasets import load_digits


def load(*, test: bool) -> tuple[np.ndarray, np.ndarray]:
    images, digits = load_digits(return_X_y=True)
    chosen = (np.arange(len(digits)) % 4 == 0) == test
    return images[chosen], digits[chosen]
