"""Splits scikit-learn's images of digits into a training set and a test set."""

import torch
from sklearn.datasets import load_digits

pixels, labels = load_digits(return_X_y=True)
images, targets = torch.tensor(pixels / 16, dtype=torch.float32), torch.tensor(labels)
order = torch.randperm(len(targets), generator=torch.Generator().manual_seed(0))
train, test = order[360:], order[:360]
torch.save({"train": (images[train], targets[train]), "test": (images[test], targets[test])}, "build/data.pt")
