"""Trains a small model to add digits, on batches from `tokenbundle.examples`, and prints its loss."""

import random

import torch

from tokenbundle.examples import encode_record, make_batch

VOCAB_SIZE, WIDTH = 98, 64


class Model(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = torch.nn.Embedding(VOCAB_SIZE, WIDTH)
        self.recurrent = torch.nn.GRU(WIDTH, WIDTH, batch_first=True)
        self.head = torch.nn.Linear(WIDTH, VOCAB_SIZE)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return self.head(self.recurrent(self.embedding(ids))[0])


def record(a: int, b: int) -> dict[str, str]:
    prompt, answer = f"{a}+{b}=", str(a + b)
    return {"id": prompt, "group_id": str(a), "prompt": prompt, "answer": answer, "text": prompt + answer}


def train(steps: int = 60) -> list[float]:
    torch.manual_seed(0)
    rng, model, losses = random.Random(0), Model(), []
    examples = [encode_record(record(a, b)) for a in range(10) for b in range(10)]
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    for _ in range(steps):
        batch = make_batch(rng.sample(examples, 32))
        mask = batch["loss_mask"]
        loss = torch.nn.functional.cross_entropy(model(batch["input_ids"])[mask], batch["target_ids"][mask])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


if __name__ == "__main__":
    losses = train()
    print(f"loss {losses[0]:.2f} at first, {losses[-1]:.2f} after {len(losses)} steps")
