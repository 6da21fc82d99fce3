"""Pretrained backbones. Training needs them; generation does not."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import huggingface_hub.constants
import timm
import torch

from scenemill.errors import JobError

RESNET18 = "resnet18.a1_in1k"
DINOV2 = "vit_small_patch14_dinov2.lvd142m"
INCEPTION = "inception_v3.tv_in1k"
_MAX_HUB_TIMEOUT_S = 86_400


@contextmanager
def use_model_hub(weights_name: str) -> Iterator[None]:
    """Every download of weights runs in this context, which reports its failure as a JobError."""
    # Users of hub mirrors set timeouts of years, which overflow the `epoll` call in httpcore2.
    hub = huggingface_hub.constants
    hub.HF_HUB_ETAG_TIMEOUT = min(hub.HF_HUB_ETAG_TIMEOUT, _MAX_HUB_TIMEOUT_S)
    hub.HF_HUB_DOWNLOAD_TIMEOUT = min(hub.HF_HUB_DOWNLOAD_TIMEOUT, _MAX_HUB_TIMEOUT_S)
    try:
        yield
    except OSError as error:
        cause = " ".join(str(error).split())
        raise JobError(
            f"the pretrained weights {weights_name} could not be fetched ({cause:.200}); "
            "connect to huggingface.co once, or point HF_HOME at a cache that has them"
        ) from None


def load_pretrained(name: str, **options: Any) -> torch.nn.Module:
    with use_model_hub(f"timm/{name}"):
        return timm.create_model(name, pretrained=True, **options)
