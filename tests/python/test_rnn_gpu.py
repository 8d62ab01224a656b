"""Persistent recurrences wait for other blocks, which must also work in graphs and beside each other."""

import pytest
import torch

import kiln.torch
from support import needs_cuda


@needs_cuda
@pytest.mark.parametrize("hidden", [64, 384, 1024], ids=["block", "cluster", "grid"])
@torch.no_grad()
def test_streams_and_graphs_share_a_plan(hidden):
    module = kiln.torch.LSTM(16, hidden, device="cuda", dtype=torch.float16)
    inputs = torch.randn(4, 100, 48, 16, device="cuda", dtype=torch.float16)
    want = [module(x)[0] for x in inputs]
    streams, graphs, got = [torch.cuda.Stream() for _ in inputs], [torch.cuda.CUDAGraph() for _ in range(2)], []
    for graph, x in zip(graphs, inputs, strict=False):
        with torch.cuda.graph(graph):
            got.append(module(x)[0])
    torch.cuda.synchronize()
    for _ in range(20):
        del got[len(graphs) :]
        for i, stream in enumerate(streams):
            with torch.cuda.stream(stream):
                if i < len(graphs):
                    got[i].zero_()
                    graphs[i].replay()
                else:
                    got.append(module(inputs[i])[0])
        torch.cuda.synchronize()
        assert all(map(torch.equal, got, want))
