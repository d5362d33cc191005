"""A few steps of transformers' Trainer."""

import torch
import transformers
from decoders import decoder, prompt


def tiny(kind="llama", **changes):
    return decoder(kind, num_hidden_layers=1, **changes)


def train(model, folder="run", resume=None, **options):
    """The trainer, and the loss of each step."""
    settings = {
        "max_steps": 4,
        "per_device_train_batch_size": 2,
        "learning_rate": 1e-3,
        "logging_steps": 1,
        "save_steps": 2,
        "disable_tqdm": True,
    }
    rows = [dict.fromkeys(("input_ids", "labels"), prompt(8, seed)) for seed in range(8)]
    arguments = transformers.TrainingArguments(folder, **settings | options)
    trainer = transformers.Trainer(model, arguments, train_dataset=rows, eval_dataset=rows[:2])
    trainer.train(resume_from_checkpoint=resume)
    return trainer, torch.tensor(
        [row["loss"] for row in trainer.state.log_history if "loss" in row]
    )


def weights_of(model):
    return {name: x.detach().cpu() for name, x in model.state_dict().items()}
