"""halp's transformer in PyTorch, with the same tensor names: the peer in a benchmark and a test."""

import torch
from torch import nn


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.key, self.value, self.output = (
            nn.Linear(width, width, bias=False) for _ in range(4)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = (
            layer(x).unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        mixed = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        return self.output(mixed.transpose(1, 2).flatten(2))


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.norm1, self.norm2 = (nn.LayerNorm(width, bias=False) for _ in range(2))
        self.attention = Attention(width, heads)
        self.mlp = nn.Sequential()
        self.mlp.fc1 = nn.Linear(width, 4 * width, bias=False)
        self.mlp.gelu = nn.GELU("tanh")
        self.mlp.fc2 = nn.Linear(4 * width, width, bias=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = x + self.attention(self.norm1(x))
        return x + self.mlp(self.norm2(x))


class Transformer(nn.Module):
    def __init__(self, characters: int, context: int, width: int, depth: int, heads: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(characters, width)
        self.position = nn.Embedding(context, width)
        self.blocks = [Block(width, heads) for _ in range(depth)]
        for number, block in enumerate(self.blocks, start=1):
            self.add_module(f"block{number}", block)
        self.norm = nn.LayerNorm(width, bias=False)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        x = self.embedding(ids) + self.position.weight
        for block in self.blocks:
            x = block(x)
        return self.norm(x) @ self.embedding.weight.T

    def step(self, optimizer: torch.optim.Optimizer, text: torch.Tensor) -> None:
        """One step on a run of characters, cut into passages as halp cuts it."""
        logits = self(text[:-1].view(-1, len(self.position.weight)))
        optimizer.zero_grad()
        nn.functional.cross_entropy(logits.flatten(0, 1), text[1:]).backward()
        optimizer.step()
