# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.13.0", "transformers==5.15.0", "accelerate==1.14.0", "trl==1.10.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-08-15T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP063"
# kind = "silent"
# category = "library-bug"
# library = "trl"
# watch = ["unlike-calls"]
# sources = ["https://github.com/huggingface/trl/issues/7310"]
# upstream = { report = "https://github.com/huggingface/trl/issues/7310" }
# needs = { packages = ["accelerate", "transformers", "trl"], compiler = { cuda = "trl>=1.15" } }
# signature = [{ wrong = "close(got, 50.5)" }]
# in-logs = [{ hang = 'grpo_trainer', decide = "Do the reward functions call log_metric with other names on some ranks?" }]
#
# [tool.ddp-repros.fixes]
# same-names = "Log the same metric names on every rank in every step."
#
# [[tool.ddp-repros.explained]]
# when = ["trl==1.15.0"]
# device = "cpu"
# message = '0 active drivers'
# frame = 'trl/kernels/chunked_logprob\.py'
# cause = "This trl computes log-probabilities only with a Triton kernel, which needs a GPU."
# ///
"""GRPOTrainer averages different metrics when ranks log different names

Symptom: a reward function logs `accuracy=1` on one rank and `length=100` on the other, and each is reported as 50.5.
If one rank logs more names than another, the job hangs instead.

Cause: the trainer runs one gather for each name that its own rank gave to `log_metric`. The gathers are paired across
ranks by their order, not by name.

Fix: upgrade trl, or log the same names on every rank.

Note: the branch on the rank stands in for one on the completions, which differ between ranks.
"""

import argparse
import inspect
import os
import sys

import torch
import torch.distributed as dist
import trl
from datasets import Dataset
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["same-names"])
fix = parser.parse_args().fix
if not hasattr(trl, "GRPOTrainer") or "log_metric" not in inspect.getsource(trl.GRPOTrainer):
    sys.exit("skip: this trl has no GRPOTrainer that gives reward functions log_metric")

cuda = torch.cuda.is_available()
if cuda:
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl" if cuda else "gloo")

metrics = {"accuracy": 1.0, "length": 100.0}
own = list(metrics)[dist.get_rank()]


def reward(completions, log_metric, **kwargs):
    for name in metrics if fix else [own]:
        log_metric(name, metrics[name])
    return [float(len(completion)) for completion in completions]


words = Tokenizer(models.WordLevel({word: i for i, word in enumerate(["<pad>", "<s>", "</s>", *"abcde"])}, "<pad>"))
words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
special = {"pad_token": "<pad>", "bos_token": "<s>", "eos_token": "</s>"}
tokenizer = PreTrainedTokenizerFast(
    tokenizer_object=words, model_input_names=["input_ids", "attention_mask"], **special
)
torch.manual_seed(0)
sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
model = LlamaForCausalLM(LlamaConfig(vocab_size=8, pad_token_id=0, **sizes))

options = {"use_cpu": not cuda, "bf16": False, "gradient_checkpointing": False, "report_to": [], "disable_tqdm": True}
options.update(max_steps=1, logging_steps=1, per_device_train_batch_size=2, save_strategy="no")
args = trl.GRPOConfig(".", num_generations=2, max_completion_length=2, beta=0.0, **options)
prompts = Dataset.from_dict({"prompt": ["a b", "c d"]})
trainer = trl.GRPOTrainer(model, reward, args, train_dataset=prompts, processing_class=tokenizer)
trainer.train()

print(f"{own}: got={trainer.state.log_history[0].get(own)} right={metrics[own]}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
