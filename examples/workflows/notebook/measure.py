"""Writes made-up measurements: noisy points on a cubic curve."""

import random
import sys

random.seed(0)
with open(sys.argv[1], "w") as file:
    for step in range(-20, 21):
        x = step / 10
        print(f"{x},{x**3 - x + random.gauss(0, 0.1):.4f}", file=file)
