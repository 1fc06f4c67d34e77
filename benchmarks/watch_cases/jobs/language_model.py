"""Train a small recurrent language model with DDP, on batches cut by hand from one stream of tokens."""

import math
from datetime import timedelta

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP

VOCAB = 64
CONTEXT = 12
BATCH_SIZE = 8
EPOCHS = 2


class LanguageModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(VOCAB, 24)
        self.rnn = nn.GRU(24, 24, batch_first=True)
        self.norm = nn.LayerNorm(24)
        self.output = nn.Linear(24, VOCAB)

    def forward(self, tokens):
        hidden, _ = self.rnn(self.embedding(tokens))
        return self.output(self.norm(hidden))


def make_corpus(rows, seed):
    jumps = torch.randint(1, 5, (rows * (CONTEXT + 1),), generator=torch.Generator().manual_seed(seed))
    return (jumps.cumsum(0) % VOCAB).view(rows, CONTEXT + 1)


def batches(corpus, epoch):
    order = torch.randperm(len(corpus), generator=torch.Generator().manual_seed(100 + epoch))
    mine = order[dist.get_rank() :: dist.get_world_size()]
    for chunk in mine.split(BATCH_SIZE):
        rows = corpus[chunk]
        yield rows[:, :-1], rows[:, 1:]


def token_loss(logits, targets):
    return F.cross_entropy(logits.flatten(0, 1), targets.flatten())


@torch.no_grad()
def perplexity(model, corpus):
    model.eval()
    losses = [token_loss(model(x), y) for x, y in batches(corpus, 0)]
    mean = torch.stack(losses).mean()
    dist.all_reduce(mean)
    model.train()
    return math.exp(mean.item() / dist.get_world_size())


def main():
    dist.init_process_group("gloo", timeout=timedelta(seconds=60))
    rank = dist.get_rank()
    torch.manual_seed(1337 + rank)
    train_corpus, val_corpus = make_corpus(288, seed=1), make_corpus(48, seed=2)

    model = DDP(LanguageModel())
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2, weight_decay=0.01)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(1.0, (step + 1) / 5))

    for epoch in range(EPOCHS):
        for step, (inputs, targets) in enumerate(batches(train_corpus, epoch)):
            loss = token_loss(model(inputs), targets)
            loss.backward()
            optimizer.step()
            scheduler.step()
            optimizer.zero_grad(set_to_none=True)
            if rank == 0 and step % 6 == 0:
                print(f"epoch {epoch}, step {step}: loss {loss.item():.3f}")
        score = perplexity(model, val_corpus)
        if rank == 0:
            print(f"epoch {epoch}: perplexity {score:.2f}")

    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
