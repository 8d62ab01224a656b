"""Trains a converted model with DistributedDataParallel, to tell horizontal stripes from vertical ones.

torchrun --standalone --nproc-per-node 2 examples/distributed_train.py [WEIGHTS.pt]
"""

import os
import sys

import torch
from torch import distributed, nn

import kiln.torch

STEPS, BATCH = 20, 48


def stripes(step: int) -> tuple[torch.Tensor, torch.Tensor]:
    """A whole batch, the same on every rank."""
    random = torch.Generator().manual_seed(step)
    rows = torch.randn(BATCH, 1, 16, 1, generator=random).expand(-1, -1, -1, 16)
    vertical = torch.randint(2, (BATCH,), generator=random)
    return torch.where(vertical.bool().view(-1, 1, 1, 1), rows.mT, rows), vertical


def network() -> nn.Module:
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(1, 16, 3), nn.GELU(), nn.Conv2d(16, 2, 3, 2), nn.AdaptiveAvgPool2d(1), nn.Flatten())


def train(model: nn.Module, device: torch.device, rank: int = 0, ranks: int = 1) -> None:
    optimiser = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    for step in range(STEPS):
        images, labels = (whole[rank::ranks].to(device) for whole in stripes(step))
        loss = nn.functional.cross_entropy(model(images), labels)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        if rank == 0:
            print(f"step {step}: loss {loss.item():.4f}")


def main() -> None:
    enough_gpus = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if enough_gpus else torch.device("cpu")
    distributed.init_process_group("nccl" if enough_gpus else "gloo", device_id=device if enough_gpus else None)
    model = kiln.torch.convert(network().to(device))
    train(nn.parallel.DistributedDataParallel(model), device, distributed.get_rank(), distributed.get_world_size())
    if distributed.get_rank() == 0 and sys.argv[1:]:
        torch.save(model.state_dict(), sys.argv[1])
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
