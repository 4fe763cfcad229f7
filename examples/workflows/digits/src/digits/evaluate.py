"""Reports the model's accuracy on the test set."""

import json
import os
from pathlib import Path

import hydra
import torch

saved = torch.load("build/train/model.pt")
model = hydra.utils.instantiate(saved["config"])
model.load_state_dict(saved["weights"])
images, targets = torch.load("build/data.pt")["test"]
accuracy = (model(images).argmax(dim=1) == targets).float().mean().item()
print(f"Accuracy: {accuracy:.1%}")
Path(os.environ["TRIMTAB_RESULTS"]).write_text(json.dumps({"accuracy": round(accuracy, 4)}))
