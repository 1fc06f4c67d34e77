"""Train a tiny BERT to classify sequences, with the Trainer of transformers."""

import tempfile

import torch
from torch.utils.data import Dataset
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments, set_seed

VOCAB = 100


class Sentences(Dataset):
    def __init__(self, rows, seed):
        self.tokens = torch.randint(1, VOCAB, (rows, 10), generator=torch.Generator().manual_seed(seed))

    def __len__(self):
        return len(self.tokens)

    def __getitem__(self, index):
        tokens = self.tokens[index]
        return {"input_ids": tokens, "attention_mask": torch.ones_like(tokens), "labels": int(tokens[0] > VOCAB // 2)}


def make_model():
    config = BertConfig(
        vocab_size=VOCAB,
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=32,
        max_position_embeddings=16,
    )
    return BertForSequenceClassification(config)


def compute_metrics(prediction):
    return {"accuracy": float((prediction.predictions.argmax(-1) == prediction.label_ids).mean())}


def main(output_dir):
    set_seed(42)
    args = TrainingArguments(
        output_dir=output_dir,
        use_cpu=True,
        ddp_backend="gloo",
        ddp_find_unused_parameters=False,
        num_train_epochs=2,
        per_device_train_batch_size=8,
        learning_rate=5e-3,
        eval_strategy="epoch",
        save_strategy="no",
        logging_steps=8,
        report_to="none",
        disable_tqdm=True,
    )
    trainer = Trainer(
        model=make_model(),
        args=args,
        train_dataset=Sentences(256, seed=1),
        eval_dataset=Sentences(64, seed=2),
        compute_metrics=compute_metrics,
    )
    trainer.train()
    trainer.accelerator.wait_for_everyone()
    trainer.accelerator.end_training()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        main(directory)
