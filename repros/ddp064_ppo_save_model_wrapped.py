# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.9.1", "transformers==4.57.6", "accelerate==1.12.0", "trl==0.27.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-01-18T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP064"
# kind = "error"
# category = "library-bug"
# library = "trl"
# sources = ["https://github.com/huggingface/trl/issues/2375"]
# upstream = { report = "https://github.com/huggingface/trl/issues/2375" }
# needs = { max-ranks = 8, packages = ["accelerate", "transformers", "trl"] }
# signature = [{ message = "'DistributedDataParallel' object has no attribute 'policy'", frame = 'save_model' }]
# in-logs = [{ message = 'Some tensors share memory|DataParallel. object has no attribute', context = 'ppo_trainer', decide = "Is it raised by PPOTrainer.save_model, on several ranks only?" }]
#
# [tool.ddp-repros.fixes]
# unwrap = "Set trainer.model = trainer.accelerator.unwrap_model(trainer.model) before saving."
#
# [[tool.ddp-repros.explained]]
# when = ["trl>=0.29"]
# message = 'Some tensors share memory.*critic_backbone'
# frame = 'save_model'
# cause = "This trl finds no policy on the DDP wrapper and tries to save the whole wrapper, whose shared value-model tensors safetensors refuses."
# ///
"""PPOTrainer.save_model reads the policy from the DDP wrapper

Symptom: `save_model` raises `'DistributedDataParallel' object has no attribute 'policy'`.

Cause: unlike Trainer, PPOTrainer keeps the wrapped model in `self.model`. Its `save_model` then reads
`self.model.policy`, and DDP does not pass attribute reads on to its module. Later releases test for the attribute
first, try to save the whole wrapper, and raise `Some tensors share memory` instead.

Fix: unwrap `trainer.model` before saving.

Note: the constructor does the wrapping, so the script saves without training first.
"""

import argparse
import importlib
import os
import sys
import tempfile

import torch
import torch.distributed as dist
import trl
from datasets import Dataset
from tokenizers import Tokenizer, models
from torch.nn.utils import parameters_to_vector
from transformers import LlamaConfig, LlamaForCausalLM, LlamaForSequenceClassification, PreTrainedTokenizerFast

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["unwrap"])
fix = parser.parse_args().fix
try:
    ppo = importlib.import_module("trl.experimental.ppo")
except ModuleNotFoundError as error:
    if not error.name.startswith("trl.experimental"):
        raise
    ppo = trl
name = "PPOv2" if hasattr(ppo, "PPOv2Trainer") else "PPO"
if not hasattr(getattr(ppo, name + "Trainer", None), "save_model"):
    sys.exit("skip: this trl has no PPO trainer with save_model")

ranks, cuda = int(os.environ["WORLD_SIZE"]), torch.cuda.is_available()
if cuda:
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl" if cuda else "gloo")

words = Tokenizer(models.WordLevel({"<pad>": 0, "a": 1, "</s>": 2}, "<pad>"))
tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>", eos_token="</s>")
torch.manual_seed(0)
sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
config = LlamaConfig(vocab_size=3, pad_token_id=0, num_labels=1, **sizes)
policy, reference = LlamaForCausalLM(config), LlamaForCausalLM(config)
reward, value = LlamaForSequenceClassification(config), LlamaForSequenceClassification(config)
prompts = Dataset.from_dict({"input_ids": [[1, 1]] * ranks})

directory = tempfile.TemporaryDirectory()
options = {"use_cpu": not cuda, "bf16": False, "gradient_checkpointing": False, "report_to": [], "disable_tqdm": True}
args = getattr(ppo, name + "Config")(output_dir=directory.name, per_device_train_batch_size=1, **options)
trainer = getattr(ppo, name + "Trainer")(
    args, tokenizer, policy, reference, reward, prompts, value, eval_dataset=prompts
)
if fix:
    trainer.model = trainer.accelerator.unwrap_model(trainer.model)
trainer.save_model()

if dist.get_rank() == 0:
    saved = parameters_to_vector(LlamaForCausalLM.from_pretrained(directory.name).parameters())
    print(f"policy saved: got={torch.equal(saved, parameters_to_vector(policy.parameters()).cpu())} right=True")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
