"""The models that conf/model names. No other module imports this one: Hydra loads it by name."""

from torch import nn


class Perceptron(nn.Sequential):
    def __init__(self, width: int) -> None:
        super().__init__(nn.Linear(64, width), nn.ReLU(), nn.Linear(width, 10))
