"""Trains the model that conf/train.yaml describes, and goes on from the last epoch that it saved."""

import json
import os
from pathlib import Path

import hydra
import torch
from omegaconf import DictConfig, OmegaConf

OUT = Path("build/train")
CHECKPOINT = OUT / "checkpoint.pt"


def save(state: dict[str, object], path: Path) -> None:
    """By way of another name, so that an interruption never leaves half a file."""
    partial = path.with_suffix(".partial")
    torch.save(state, partial)
    partial.replace(path)


def log(**point: float) -> None:
    with open(os.environ.get("TRIMTAB_METRICS", os.devnull), "a") as file:
        print(json.dumps(point), file=file)


@hydra.main(config_path=str(Path("conf").absolute()), config_name="train", version_base=None)
def main(config: DictConfig) -> None:
    torch.manual_seed(config.seed)
    images, targets = torch.load("build/data.pt")["train"]
    model = hydra.utils.instantiate(config.model)
    optimizer = torch.optim.Adam(model.parameters(), lr=config.learning_rate)
    done = 0
    if CHECKPOINT.exists():
        saved = torch.load(CHECKPOINT)
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        done = saved["epoch"]
        print(f"Going on after epoch {done}")
    OUT.mkdir(exist_ok=True)
    for epoch in range(done + 1, config.epochs + 1):
        # Seeded by the epoch, so that a resumed run gives the same model as one that never stopped.
        order = torch.randperm(len(targets), generator=torch.Generator().manual_seed(config.seed + epoch))
        for batch in order.split(config.batch_size):
            loss = torch.nn.functional.cross_entropy(model(images[batch]), targets[batch])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        log(step=epoch, loss=loss.item())
        save({"model": model.state_dict(), "optimizer": optimizer.state_dict(), "epoch": epoch}, CHECKPOINT)
        print(f"Epoch {epoch}: loss {loss.item():.4f}")
    save({"config": OmegaConf.to_container(config.model), "weights": model.state_dict()}, OUT / "model.pt")
    CHECKPOINT.unlink(missing_ok=True)


if __name__ == "__main__":
    main()
