"""The examples that use torch.distributed: two gloo ranks on the loopback interface, against PyTorch in one process."""

import os
import socket
import subprocess
import sys

import torch
from torch.nn import functional

import distributed_train
import split_attention
from support import CPU, assert_close


def result_of(example, folder):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    command = [*torchrun, f"--master-port={port}", example.__file__, folder / "result.pt"]
    subprocess.run(command, env=environment, check=True, timeout=300)
    return torch.load(folder / "result.pt")


def test_data_parallel_training(tmp_path):
    stock = distributed_train.network()
    distributed_train.train(stock, CPU)
    assert not torch.allclose(stock[0].weight, distributed_train.network()[0].weight, atol=1e-2)
    for name, weight in result_of(distributed_train, tmp_path).items():
        assert_close(weight, stock.state_dict()[name])


def test_split_attention(tmp_path):
    k, v = split_attention.context(range(split_attention.PAGES)).double()
    want = functional.scaled_dot_product_attention(split_attention.queries().double(), k, v, enable_gqa=True)
    assert_close(result_of(split_attention, tmp_path), want)
