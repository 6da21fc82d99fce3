"""Imports torch-geometric, which scripts two unused pooling classes with `torch.jit.script`, absent from torch 2.16."""

from unittest.mock import patch

with patch("torch.jit.script", lambda scripted: scripted, create=True):
    from torch_geometric.nn import MessagePassing

__all__ = ["MessagePassing"]
