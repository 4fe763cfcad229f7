"""Trains a small vision transformer on handwritten digits, with Hugging Face's Trainer."""

import argparse
import json
import os
from pathlib import Path

import torch
from sklearn.datasets import load_digits
from transformers import (
    Trainer,
    TrainerCallback,
    TrainingArguments,
    ViTConfig,
    ViTForImageClassification,
    set_seed,
)

CHECKPOINTS = Path(os.environ["TRIMTAB_CHECKPOINT"])


class Curves(TrainerCallback):
    def on_log(self, args, state, control, logs, **kwargs):
        if state.is_world_process_zero:
            with open(os.environ["TRIMTAB_METRICS"], "a") as file:
                print(json.dumps({"step": state.global_step, **logs}), file=file)


def last_checkpoint():
    """The Trainer writes trainer_state.json last, so a save that was cut short has none."""
    whole = [file.parent for file in CHECKPOINTS.glob("checkpoint-*/trainer_state.json")]
    return max(map(str, whole), key=lambda folder: int(folder.rpartition("-")[2]), default=None)


def accuracy(prediction):
    return {"accuracy": float((prediction.predictions.argmax(axis=1) == prediction.label_ids).mean())}


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--lr", type=float, required=True)
parser.add_argument("--epochs", type=int, required=True)
arguments = parser.parse_args()

digits = load_digits()
rows = [
    {"pixel_values": torch.tensor(image / 16, dtype=torch.float32)[None], "labels": int(label)}
    for image, label in zip(digits.images, digits.target, strict=True)
]
set_seed(0)
config = ViTConfig(
    image_size=8,
    patch_size=4,
    num_channels=1,
    num_labels=10,
    hidden_size=32,
    intermediate_size=64,
    num_hidden_layers=1,
    num_attention_heads=2,
)
trainer = Trainer(
    model=ViTForImageClassification(config),
    args=TrainingArguments(
        output_dir=str(CHECKPOINTS),
        save_strategy="epoch",
        save_total_limit=2,
        eval_strategy="epoch",
        logging_steps=10,
        learning_rate=arguments.lr,
        num_train_epochs=arguments.epochs,
        per_device_train_batch_size=64,
        per_device_eval_batch_size=512,
        disable_tqdm=True,
        report_to="none",
    ),
    train_dataset=rows[:1400],
    eval_dataset=rows[1400:],
    compute_metrics=accuracy,
    callbacks=[Curves()],
)
trainer.train(resume_from_checkpoint=last_checkpoint())
trainer.save_model("build/model")
Path(os.environ["TRIMTAB_RESULTS"]).write_text(json.dumps({"accuracy": trainer.evaluate()["eval_accuracy"]}))
