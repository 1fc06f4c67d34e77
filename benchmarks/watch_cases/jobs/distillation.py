"""Distil a frozen teacher into a small student with accelerate, accumulating gradients over three batches."""

from datetime import timedelta

import torch
from accelerate import Accelerator, InitProcessGroupKwargs
from accelerate.utils import set_seed
from torch import nn
from torch.nn.functional import kl_div
from torch.utils.data import DataLoader

CONFIG = {"epochs": 3, "batch_size": 8, "accumulate": 3, "lr": 3e-3, "temperature": 2.0, "seed": 5}


def mlp(width):
    return nn.Sequential(nn.Linear(24, width), nn.Tanh(), nn.Linear(width, 5))


def load_teacher():
    """Stands in for a trained network."""
    teacher = mlp(96)
    rng = torch.Generator().manual_seed(0)
    for weight in teacher.parameters():
        nn.init.normal_(weight, std=0.3, generator=rng)
    return teacher.requires_grad_(False).eval()


def load_records(count, seed):
    table = torch.randn(count, 24, generator=torch.Generator().manual_seed(seed))
    return [{"id": number, "features": row} for number, row in enumerate(table)]


def soft_loss(logits, target_logits):
    t = CONFIG["temperature"]
    return t * t * kl_div((logits / t).log_softmax(-1), (target_logits / t).softmax(-1), reduction="batchmean")


def training_function():
    group = InitProcessGroupKwargs(backend="gloo", timeout=timedelta(seconds=120))
    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=CONFIG["accumulate"], kwargs_handlers=[group])
    set_seed(CONFIG["seed"])

    teacher = load_teacher().to(accelerator.device)
    student = mlp(16)
    optimizer = torch.optim.RMSprop(student.parameters(), lr=CONFIG["lr"])
    train_dl = DataLoader(load_records(320, seed=1), batch_size=CONFIG["batch_size"], shuffle=True)
    eval_dl = DataLoader(load_records(70, seed=2), batch_size=16)
    student, optimizer, train_dl, eval_dl = accelerator.prepare(student, optimizer, train_dl, eval_dl)

    for epoch in range(CONFIG["epochs"]):
        student.train()
        for batch in train_dl:
            with torch.no_grad():
                targets = teacher(batch["features"])
            with accelerator.accumulate(student):
                logits = student(batch["features"])
                accelerator.backward(soft_loss(logits, targets))
                optimizer.step()
                optimizer.zero_grad()

        student.eval()
        agreed = []
        for held_out in eval_dl:
            with torch.no_grad():
                same = student(held_out["features"]).argmax(-1) == teacher(held_out["features"]).argmax(-1)
            agreed += accelerator.gather_for_metrics(same.float()).tolist()
        accelerator.print({"epoch": epoch, "agreement": round(sum(agreed) / len(agreed), 3)})
        accelerator.save(accelerator.unwrap_model(student).state_dict(), "student.pt")

    accelerator.wait_for_everyone()
    accelerator.end_training()


if __name__ == "__main__":
    training_function()
