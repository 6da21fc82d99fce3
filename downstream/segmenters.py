"""Segmenters by name: a DRN with its original head, or ARCHITECTURE[:ENCODER] from segmentation-models-pytorch.

Shapes: B minibatch, C classes, H and W pixels.
"""

from collections.abc import Sequence

import numpy as np
import segmentation_models_pytorch as smp
import timm
import torch
from torch import nn
from torch.nn import functional

from downstream import drn
from scenemill.core.images import resize_image
from scenemill.core.schema import suggest_choice
from scenemill.core.size import Size
from scenemill.errors import InputError
from scenemill.training.backbones import RESNET18, load_pretrained, use_model_hub
from scenemill.training.blocks import ImageNetNormalization, load_resnet18_weights
from scenemill.training.device import DeviceConfig
from scenemill.training.small_segmenter import SmallSegmenter

SMALL_MODEL = "fpn-14"


class _DRNSegmenter(nn.Module):
    output_stride = 8

    def __init__(self, model: str, class_count: int) -> None:
        super().__init__()
        self.encoder = smp.encoders.get_encoder(model)
        self.head = nn.Conv2d(drn.OUTPUT_CHANNELS, class_count, 1)

    def forward(self, images_B3HW: torch.Tensor) -> torch.Tensor:
        # The frozen transposed convolution of the DRN paper has exactly these bilinear weights.
        logits_BCHW = self.head(self.encoder(images_B3HW)[-1]).float().contiguous()
        return functional.interpolate(logits_BCHW, scale_factor=self.output_stride, mode="bilinear")


class Segmenter(nn.Module):
    """Maps (B, 3, H, W) images of any size, with values in [-1, 1], to (B, C, H, W) logits."""

    def __init__(self, model: str, class_count: int, pretrained: bool = False) -> None:
        super().__init__()
        self.normalize, self.network = _build_modules(model, class_count, pretrained)
        self._size_multiple = 8 if model in drn.VARIANTS else 32
        backbone = getattr(self.network, "encoder", self.network)
        if pretrained and isinstance(backbone, drn.DRN | SmallSegmenter):
            load_resnet18_weights(backbone, load_pretrained(RESNET18).state_dict())

    def forward(self, images_B3HW: torch.Tensor) -> torch.Tensor:
        height, width = images_B3HW.shape[2:]
        padding = 0, -width % self._size_multiple, 0, -height % self._size_multiple
        return self.network(functional.pad(self.normalize(images_B3HW), padding))[..., :height, :width]

    @torch.inference_mode()
    def predict_masks(self, images: Sequence[np.ndarray], width: int, device_config: DeviceConfig) -> list[np.ndarray]:
        """Run the network on images of one size, resized to `width`. Return (H, W) masks at the original size."""
        size = Size.from_array(images[0])
        resized_BHW3 = np.stack([resize_image(image_HW3, size.scale_to_width(width)) for image_HW3 in images])
        with device_config.autocast():
            logits_BCHW = self(device_config.to_image_tensor(resized_BHW3))
        masks = []
        # One at a time, because the logits of a large image take hundreds of megabytes.
        for logits_1CHW in logits_BCHW.float().contiguous(memory_format=torch.channels_last).split(1):
            enlarged_1CHW = functional.interpolate(logits_1CHW, (size.height, size.width), mode="bilinear")
            masks.append(enlarged_1CHW.argmax(1)[0].byte().cpu().numpy())
        return masks


def check_model(model: str, crop: Size) -> None:
    """Raise InputError, before a long job starts, if `model` is unknown or cannot train on crops of size `crop`."""
    try:
        with torch.no_grad():
            Segmenter(model, 2, pretrained=False)(torch.zeros(2, 3, crop.height, crop.width))
    except (AssertionError, IndexError, KeyError, RuntimeError, TypeError, ValueError) as error:
        cause = " ".join(str(error).split())
        raise InputError(
            f"model {model!r} does not run on {crop} crops ({cause:.200}); change the encoder or `crop`"
        ) from None


def _build_modules(model: str, class_count: int, pretrained: bool) -> tuple[nn.Module, nn.Module]:
    """Return the input normalisation that the encoder's pretrained weights expect, and the network."""
    if model in drn.VARIANTS:
        return ImageNetNormalization(), _DRNSegmenter(model, class_count)
    if model == SMALL_MODEL:
        return nn.Identity(), SmallSegmenter(class_count)
    architecture, _, encoder = model.partition(":")
    if architecture not in smp.MODEL_ARCHITECTURES_MAPPING:
        remedy = suggest_choice(architecture, [*drn.VARIANTS, SMALL_MODEL, *smp.MODEL_ARCHITECTURES_MAPPING])
        raise InputError(f"unknown model {model!r}; {remedy}")
    encoder = encoder.removeprefix("tu-") or RESNET18
    weights: bool | str | None = None
    if timm.is_model(encoder):
        encoder = f"tu-{encoder}"
        weights = True
    elif encoder not in smp.encoders.encoders:
        remedy = suggest_choice(encoder, [*drn.VARIANTS, *timm.list_models()])
        raise InputError(f"unknown encoder {encoder!r} in {model!r}; {remedy}")
    elif encoder not in drn.VARIANTS:
        weights = "imagenet"
    with use_model_hub(f"of {encoder}"):
        network = smp.create_model(architecture, encoder, weights if pretrained else None, classes=class_count)
    # smp's own encoders keep their statistics on the hub, which loading a trained segmenter must not need.
    config = timm.get_pretrained_cfg(encoder.removeprefix("tu-")) if encoder.startswith("tu-") else None
    return ImageNetNormalization(config.mean, config.std) if config else ImageNetNormalization(), network
