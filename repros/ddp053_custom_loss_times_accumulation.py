# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "transformers==5.27.1", "accelerate==1.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP053"
# kind = "silent"
# category = "pitfall"
# library = "transformers"
# sources = [
#   "https://github.com/huggingface/transformers/issues/34263",
#   "https://github.com/huggingface/trl/issues/2615",
# ]
# needs = { max-ranks = 8, packages = ["accelerate", "transformers"] }
# signature = [{ wrong = "close(min(got), right[0] * 4) and close(max(got), right[0] * 4)" }]
#
# [tool.ddp-repros.fixes]
# no-loss-kwargs = "Set trainer.model_accepts_loss_kwargs = False."
# pass-count = "Build the override on Trainer.compute_loss, and pass num_items_in_batch on to it."
# declare-unscaled = "Set trainer.loss_is_scaled_for_ga = False."
#
# [[tool.ddp-repros.explained]]
# when = ["transformers==4.46.2"]
# wrong = "not close(min(got), max(got))"
# cause = "This Trainer leaves the last micro-batch of every step unreduced (trainer-inverted-no-sync)."
#
# [[tool.ddp-repros.explained]]
# when = ["transformers==5.3.0"]
# wrong = "close(min(got), right[0] / 4) and close(max(got), right[0] / 4)"
# cause = "This Trainer and its Accelerator both divide by the accumulation steps (accumulation-divided-twice)."
# ///
"""A custom compute_loss is not divided by the accumulation steps

Symptom: with 4 accumulation steps, a Trainer subclass that returns a mean loss takes steps 4 times too large.

Cause: if the model's `forward` takes loss keywords, Trainer expects a loss already divided by `num_items_in_batch`, the
count for the whole step, and adds the micro-batches up. An override that drops the count returns a mean for each.
trl's `DPOTrainer` once did the same.

Fix: pass the count on, or tell Trainer that the loss is a plain mean: `loss_is_scaled_for_ga = False` where it exists,
or else `model_accepts_loss_kwargs = False`. The last has no effect on transformers 4.46.3.

Note: transformers 5.3.0 passes only because a second fault, accumulation-divided-twice, cancels this one.
"""

import argparse
import copy
import inspect
import os
import sys

import torch
import torch.distributed as dist
import transformers
from torch.nn.utils import parameters_to_vector
from transformers import AutoModelForCausalLM, Trainer, TrainingArguments

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["no-loss-kwargs", "pass-count", "declare-unscaled"])
fix = parser.parse_args().fix
if fix == "declare-unscaled" and not hasattr(Trainer, "loss_is_scaled_for_ga"):
    sys.exit("skip: this Trainer has no loss_is_scaled_for_ga")

ranks, cuda = int(os.environ["WORLD_SIZE"]), torch.cuda.is_available()
if cuda:
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl" if cuda else "gloo")


class MeanLossTrainer(Trainer):
    def compute_loss(self, model, inputs, **count):
        if fix == "pass-count":
            return super().compute_loss(model, inputs, **count)
        return model(**inputs).loss


known = inspect.signature(TrainingArguments).parameters
options = {"use_cpu" if "use_cpu" in known else "no_cuda": not cuda, "report_to": [], "disable_tqdm": True}
options.update(optim="sgd", learning_rate=1.0, max_grad_norm=0, max_steps=1, save_strategy="no")
args = TrainingArguments(".", per_device_train_batch_size=1, gradient_accumulation_steps=4, **options)

torch.manual_seed(0)
config = getattr(transformers, "LlamaConfig", transformers.GPTNeoXConfig)  # Llama, where there is one
sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
model = AutoModelForCausalLM.from_config(config(vocab_size=32, **sizes))
ids = torch.randint(1, 32, (4 * ranks, 6))
labels = ids.clone()
labels[:, 0] = -100  # never predicted, yet some releases would count it as a token
single = copy.deepcopy(model)
single(input_ids=ids, labels=labels).loss.backward()
start = parameters_to_vector(model.parameters())
right = parameters_to_vector(p.grad for p in single.parameters()).norm().item()

trainer = MeanLossTrainer(model, args, train_dataset=[{"input_ids": x, "labels": y} for x, y in zip(ids, labels)])
if fix == "no-loss-kwargs":
    trainer.model_accepts_loss_kwargs = False
if fix == "declare-unscaled":
    trainer.loss_is_scaled_for_ga = False
trainer.train()

norms = [None] * ranks
dist.all_gather_object(norms, (parameters_to_vector(model.parameters()).cpu() - start).norm().item())
print(f"update norm on each rank: got={norms} right={[right] * ranks}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
