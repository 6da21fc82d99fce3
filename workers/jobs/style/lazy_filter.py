"""The consistency filter of a style with exemplars, which is trained on them when it is first needed."""

from dataclasses import replace

import numpy as np
import safetensors.numpy

from generator.style.style import Style
from workers.context import JobContext
from workers.jobs.style.exemplar_images import ExemplarImages
from workers.model_registry import STYLES
from workers.store.artifacts import get_model_directory
from workers.store.models import StyleRow

_FILTER_FILENAME = "checker.safetensors"


def attach_consistency_filter(context: JobContext, style: Style) -> Style:
    """Return `style` with its filter. The weights are stored beside the style's, and so are deleted with it."""
    if style.filter_weights or not style.exemplars:
        return style
    files = context.store.files
    directory = get_model_directory(StyleRow, STYLES.store_model(context.store, style).digest)
    path = f"{directory}/{_FILTER_FILENAME}"
    if not files.exists(path):
        from workers.jobs.style.filter_training import train_consistency_filter

        card = style.card
        checkpoint = context.checkpoint_path / "styles" / style.digest / _FILTER_FILENAME
        images = ExemplarImages(style.exemplars, card.labels)
        weights = train_consistency_filter(
            [images], card.labels, card.provenance.steps, card.provenance.seed, context.device_config, checkpoint
        )
        contiguous_weights = {name: tensor.astype(np.float16, order="C") for name, tensor in weights.items()}
        with files.create_temp_directory() as temp_directory:
            (temp_directory / _FILTER_FILENAME).write_bytes(safetensors.numpy.save(contiguous_weights))
            # If another worker has stored its filter meanwhile, every shard must use that one.
            if not files.exists(path):
                files.upload(directory, [temp_directory / _FILTER_FILENAME])
        checkpoint.remove()
    with files.open(path) as file:
        return replace(style, filter_weights=safetensors.numpy.load(file.read()))
