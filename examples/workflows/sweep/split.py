"""Sets a quarter of the handwritten digits aside, for the winner's final test."""

import sys

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

train, test = sys.argv[1:]
images, digits = load_digits(return_X_y=True)
kept, aside = train_test_split(np.arange(len(digits)), test_size=0.25, stratify=digits, random_state=0)
np.savez_compressed(train, images=images[kept], digits=digits[kept])
np.savez_compressed(test, images=images[aside], digits=digits[aside])
print(f"{len(kept)} digits to train on, and {len(aside)} to test on")
