# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "transformers==5.27.1", "accelerate==1.16.0", "trl==1.21.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP062"
# kind = "error"
# category = "library-bug"
# library = "trl"
# sources = ["https://github.com/huggingface/trl/issues/6291"]
# upstream = { reported = false }
# needs = { max-ranks = 8, packages = ["accelerate", "transformers", "trl"], compiler = { cuda = "trl>=1.15" } }
# signature = [{ message = 'FileNotFoundError: .*Failed to open local file', frame = '_precompute_ref_logps' }]
#
# [tool.ddp-repros.fixes]
# dataset-on-disk = "Save the dataset to a shared directory on rank 0, and load it from there on every rank."
#
# [[tool.ddp-repros.explained]]
# when = ["trl==1.15.0"]
# device = "cpu"
# message = '0 active drivers'
# frame = 'trl/kernels/chunked_logprob\.py'
# cause = "This trl computes log-probabilities only with a Triton kernel, which needs a GPU."
# ///
"""DPOTrainer looks for rank 0's reference log-probabilities in another directory

Symptom: with `precompute_ref_log_probs=True` and an in-memory dataset, every rank but the first raises
`FileNotFoundError: Failed to open local file` for a cache file in a temporary directory.

Cause: rank 0 writes the log-probabilities to the dataset's cache directory, and every rank reads them back. For a
dataset with no files, that is a temporary directory of each process's own. trl 1.7 writes no file at all
for such a dataset, so there rank 0 fails too.

Fix: load the dataset from a directory that all ranks share.

Note: the report has the same error from another trigger.
"""

import argparse
import copy
import inspect
import math
import os
import sys
import tempfile

import torch
import torch.distributed as dist
import trl
from datasets import Dataset, load_from_disk
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast, TrainingArguments

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["dataset-on-disk"])
fix = parser.parse_args().fix
known = inspect.signature(trl.DPOTrainer.__init__).parameters if hasattr(trl, "DPOTrainer") else {}
if not hasattr(trl, "DPOConfig") and "precompute_ref_log_probs" not in known:
    sys.exit("skip: this trl has no DPOTrainer with precompute_ref_log_probs")

ranks, cuda = int(os.environ["WORLD_SIZE"]), torch.cuda.is_available()
if cuda:
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl" if cuda else "gloo")

words = Tokenizer(models.WordLevel({word: i for i, word in enumerate(["<pad>", "<s>", "</s>", *"abcde"])}, "<pad>"))
words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
special = {"pad_token": "<pad>", "bos_token": "<s>", "eos_token": "</s>"}
tokenizer = PreTrainedTokenizerFast(
    tokenizer_object=words, model_input_names=["input_ids", "attention_mask"], **special
)
torch.manual_seed(0)
sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
model = LlamaForCausalLM(LlamaConfig(vocab_size=8, pad_token_id=0, **sizes))

pairs = Dataset.from_list([{"prompt": "a b", "chosen": " c" * n, "rejected": " d e"} for n in range(1, ranks + 1)])
if fix:
    directory = tempfile.TemporaryDirectory()
    shared = [directory.name]
    if dist.get_rank() == 0:
        pairs.save_to_disk(directory.name)
    dist.broadcast_object_list(shared)
    pairs = load_from_disk(shared[0])

options = {"use_cpu": not cuda, "bf16": False, "gradient_checkpointing": False, "report_to": [], "disable_tqdm": True}
options.update(max_steps=1, per_device_train_batch_size=1, remove_unused_columns=False, save_strategy="no")
dpo = {"precompute_ref_log_probs": True, "max_length": 32}
if hasattr(trl, "DPOConfig"):
    keywords = {"args": trl.DPOConfig(".", **options, **dpo)}
else:
    keywords = {"args": TrainingArguments(".", **options), "max_prompt_length": 8, **dpo}
keywords["processing_class" if "processing_class" in known else "tokenizer"] = tokenizer
loss = trl.DPOTrainer(model, copy.deepcopy(model), train_dataset=pairs, **keywords).train().training_loss

# The policy starts as the reference, so with the right log-probabilities every margin is 0.
print(f"first loss: got={loss} right={math.log(2)}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
