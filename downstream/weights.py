"""User-supplied weights that initialize a segmenter."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
import torch

from downstream.segmenters import Segmenter
from scenemill.errors import InputError
from scenemill.runtime.progress import logger

_MIN_MATCHED_FRACTION = 0.5
_KEY_PREFIXES = "", "network.", "network.encoder.", "network.encoder.model."


@dataclass(frozen=True)
class InitialWeights:
    path: Path
    digest: str
    tensors: dict[str, torch.Tensor]

    @classmethod
    def from_file(cls, path: Path) -> "InitialWeights":
        try:
            data = path.read_bytes()
            tensors = safetensors.torch.load(data)
        except (OSError, safetensors.SafetensorError) as error:
            raise InputError(
                f"{path}: cannot be read as safetensors ({error}); save the model's state_dict with safetensors"
            ) from None
        return cls(path, hashlib.sha256(data).hexdigest()[:16], tensors)

    def build_segmenter(self, model: str, class_count: int, warn_unmatched: bool = False) -> Segmenter:
        """The keys may be those of a segmenter, its network or its encoder. Other tensors start from scratch."""
        segmenter = Segmenter(model, class_count, pretrained=False)
        state_dict = segmenter.state_dict()
        matched = self._match_tensors(state_dict)
        matched_fraction = sum(map(torch.numel, matched.values())) / sum(map(torch.numel, state_dict.values()))
        if matched_fraction < _MIN_MATCHED_FRACTION:
            raise InputError(
                f"{self.path}: contains only {matched_fraction:.0%} of the weights of {model}; "
                "pass the matching --model"
            )
        unmatched_keys = _list_unmatched_keys(state_dict, matched)
        if warn_unmatched and unmatched_keys:
            logger.warning(
                "%s has no match for %d tensors, which are initialized from scratch: %.200s",
                self.path,
                len(unmatched_keys),
                ", ".join(unmatched_keys),
            )
        segmenter.load_state_dict(matched, strict=False)
        return segmenter

    def covers_segmenter(self, model: str, class_count: int) -> bool:
        """Whether these are the weights of a whole trained segmenter, its head included."""
        state_dict = Segmenter(model, class_count, pretrained=False).state_dict()
        return not _list_unmatched_keys(state_dict, self._match_tensors(state_dict))

    def _match_tensors(self, state_dict: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        matched = {}
        for key, tensor in self.tensors.items():
            for prefix in _KEY_PREFIXES:
                target_key = prefix + key.removeprefix("module.")
                if target_key in state_dict and state_dict[target_key].shape == tensor.shape:
                    matched[target_key] = tensor
        return matched


def _list_unmatched_keys(state_dict: dict[str, torch.Tensor], matched: dict[str, torch.Tensor]) -> list[str]:
    return [key for key, tensor in state_dict.items() if key not in matched and tensor.is_floating_point()]
