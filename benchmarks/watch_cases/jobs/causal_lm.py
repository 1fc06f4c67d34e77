"""Pretrain a tiny Llama on padded documents of unequal length, with the Trainer of transformers."""

import math
import random

import torch
import transformers
from torch.nn.utils.rnn import pad_sequence

PAD, BOS, VOCAB_SIZE = 0, 1, 80


def read_documents(count: int, seed: int) -> list[dict]:
    rng = random.Random(seed)
    documents = []
    for _ in range(count):
        ids = [BOS, rng.randrange(2, VOCAB_SIZE)]
        for _ in range(rng.randint(8, 18)):
            ids.append(2 + (ids[-1] + rng.randrange(4)) % (VOCAB_SIZE - 2))
        documents.append({"input_ids": ids})
    return documents


def collate(examples: list[dict]) -> dict:
    ids = pad_sequence([torch.tensor(each["input_ids"]) for each in examples], batch_first=True, padding_value=PAD)
    return {"input_ids": ids, "attention_mask": (ids != PAD).long(), "labels": ids.masked_fill(ids == PAD, -100)}


def build_model() -> transformers.PreTrainedModel:
    config = transformers.LlamaConfig(
        vocab_size=VOCAB_SIZE,
        hidden_size=16,
        intermediate_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
        max_position_embeddings=32,
        pad_token_id=PAD,
        tie_word_embeddings=True,
        use_cache=False,
    )
    return transformers.AutoModelForCausalLM.from_config(config)


def build_trainer() -> transformers.Trainer:
    training_args = transformers.TrainingArguments(
        output_dir="tiny-llama",
        use_cpu=True,
        ddp_backend="gloo",
        ddp_timeout=120,
        ddp_find_unused_parameters=False,
        num_train_epochs=2,
        per_device_train_batch_size=4,
        gradient_accumulation_steps=2,
        learning_rate=1e-2,
        lr_scheduler_type="cosine",
        warmup_steps=2,
        weight_decay=0.1,
        logging_steps=6,
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
    )
    transformers.set_seed(training_args.seed)
    train_documents = read_documents(192, seed=1)
    return transformers.Trainer(
        model=build_model(),
        args=training_args,
        data_collator=collate,
        train_dataset=train_documents,
        eval_dataset=read_documents(32, seed=2),
    )


def main() -> None:
    trainer = build_trainer()
    trainer.train()
    trainer.save_model()
    metrics = trainer.evaluate()
    if trainer.is_world_process_zero():
        print(f"perplexity: {math.exp(metrics['eval_loss']):.1f}")
    trainer.accelerator.end_training()


if __name__ == "__main__":
    main()
