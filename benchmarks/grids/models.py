"""Training of the paper's model, its baselines and its ablations on grids.

Shapes: B grids, G cells, T steps, K latent features, C channels, S image side.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.grids.autoencoder import Autoencoder, compute_reconstruction_loss
from benchmarks.grids.composer import HIDDEN_DIM, MODEL_DIM, Codec, ImageComposer
from benchmarks.grids.data import CELL_SIDE, CLASS_COUNT, GraphInputs, GridDataset
from generator.graph_batch import GraphBatch
from generator.insertion.transformer import GraphConvolutionStack, NodeTransformerEncoder
from scenemill.core.seeds import make_rng
from scenemill.training.loop import Trainer, TrainingBudget, backward_and_step, run_training
from scenemill.training.schedules import compute_learning_rate_factor
from workers.context import JobContext

VARIANTS = {
    "full": ("decoder", "autoencoder"),
    "baseline-1": ("graph", "autoencoder"),
    "baseline-2": ("encoder", "autoencoder"),
    "gcn": ("graph", "pixels"),
    "gcn+encoder": ("encoder", "pixels"),
    "gcn+encoder+decoder": ("decoder", "pixels"),
}
"""The last stage of each variant's network, and its codec."""
_BATCH_SIZE = 64
_LEARNING_RATE = 1e-3
_AUTOENCODER_LEARNING_RATE = 2e-3
_LATENT_NOISE = 0.08


@dataclass
class PixelCodec:
    image_shape: tuple[int, ...]

    def encode_images(self, images_BCSS: Tensor) -> Tensor:
        return images_BCSS.flatten(1) * 4 - 2

    def decode_latents(self, latents_BK: Tensor) -> Tensor:
        return (latents_BK.unflatten(1, self.image_shape) + 2) / 4


class ReadoutBaseline(nn.Module):
    """Predicts the whole image in one step, from the sum of the node embeddings. It ignores the current image."""

    def __init__(self, latent_dim: int, has_encoder: bool) -> None:
        super().__init__()
        # Attribute names are checkpoint keys: `write` is the output projection.
        self.graph = GraphConvolutionStack(CLASS_COUNT, MODEL_DIM)
        self.write = nn.Linear(MODEL_DIM, latent_dim)
        self.encoder = NodeTransformerEncoder(MODEL_DIM, HIDDEN_DIM) if has_encoder else None

    def forward(self, classes_N: Tensor, graphs: GraphBatch, latents_BTK: Tensor | None = None) -> Tensor:
        nodes_BMD, is_valid_BM = self.graph(classes_N, graphs)
        if self.encoder:
            nodes_BMD = self.encoder(nodes_BMD, is_valid_BM)
        return self.write((nodes_BMD * is_valid_BM[..., None]).sum(dim=1, keepdim=True))

    @torch.inference_mode()
    def compose_images(self, classes_N: Tensor, graphs: GraphBatch, initial_BCSS: Tensor, codec: Codec) -> Tensor:
        return codec.decode_latents(self(classes_N, graphs)[:, 0]).clamp(0, 1)[:, None]


class _AutoencoderTrainer(Trainer[Tensor]):
    def __init__(self, autoencoder: Autoencoder, dataset: GridDataset, device: torch.device) -> None:
        self._autoencoder = autoencoder.train()
        self._dataset = dataset
        self._device = device
        self._optimizer = torch.optim.AdamW(autoencoder.parameters(), betas=(0.9, 0.98), weight_decay=0.0, fused=True)
        self.components = {"autoencoder": autoencoder, "adam": self._optimizer}

    def sample_minibatch(self, step: int, rng: np.random.Generator) -> Tensor:
        grids_BG = rng.choice(self._dataset.splits["train"], _BATCH_SIZE // 2)
        sequences_BTG = self._dataset.sample_sequences(grids_BG, rng)
        grid_count, sequence_length, _ = sequences_BTG.shape
        steps_B = rng.integers(1, sequence_length, size=grid_count) * (rng.random(grid_count) > 0.15)
        return self._dataset.render_grids(sequences_BTG[np.arange(grid_count), steps_B]).to(self._device)

    def train_step(self, minibatch: Tensor, progress: float) -> dict[str, Tensor]:
        latents_BK = self._autoencoder.encode_images(minibatch)
        # Noise makes the decoder robust to the transformer's prediction error.
        reconstructions = self._autoencoder.decode_latents(latents_BK + _LATENT_NOISE * torch.randn_like(latents_BK))
        loss = compute_reconstruction_loss(reconstructions, minibatch)
        backward_and_step(_AUTOENCODER_LEARNING_RATE * compute_learning_rate_factor(progress), (self._optimizer, loss))
        return {"rmse": loss}


class _ComposerTrainer(Trainer[tuple[GraphInputs, np.ndarray]]):
    """The loss is on latents, which are cached, so the autoencoder runs once per distinct partial grid."""

    def __init__(self, network: nn.Module, codec: Codec, dataset: GridDataset, device: torch.device) -> None:
        self._network = network.train()
        self._codec = codec
        self._dataset = dataset
        self._device = device
        self._optimizer = torch.optim.AdamW(network.parameters(), betas=(0.9, 0.98), weight_decay=0.0, fused=True)
        self._latent_cache: dict[tuple[int, ...], Tensor] = {}
        self.components = {"network": network, "adam": self._optimizer}

    def sample_minibatch(self, step: int, rng: np.random.Generator) -> tuple[GraphInputs, np.ndarray]:
        sequences_BTG = self._dataset.sample_sequences(rng.choice(self._dataset.splits["train"], _BATCH_SIZE), rng)
        inputs = self._dataset.make_inputs(sequences_BTG[:, -1], rng, self._device)
        return inputs, sequences_BTG if isinstance(self._network, ImageComposer) else sequences_BTG[:, -1:]

    def train_step(self, minibatch: tuple[GraphInputs, np.ndarray], progress: float) -> dict[str, Tensor]:
        inputs, sequences_BTG = minibatch
        latents_BTK = self._encode_sequences(sequences_BTG)
        predicted_BTK = self._network(*inputs, latents_BTK[:, :-1])
        loss = (predicted_BTK - latents_BTK[:, -predicted_BTK.shape[1] :]).square().mean()
        learning_rate = _LEARNING_RATE * compute_learning_rate_factor(progress)
        backward_and_step(learning_rate, (self._optimizer, loss), max_gradient_norm=1.0)
        return {"mse": loss}

    @torch.no_grad()
    def _encode_sequences(self, sequences_BTG: np.ndarray) -> Tensor:
        if isinstance(self._codec, PixelCodec):
            latents = self._codec.encode_images(self._dataset.render_grids(sequences_BTG).flatten(0, 1))
            return latents.unflatten(0, (_BATCH_SIZE, -1)).to(self._device)
        keys = [tuple(grid) for grid in sequences_BTG.reshape(-1, self._dataset.cell_count).tolist()]
        if uncached_keys := sorted(set(keys) - self._latent_cache.keys()):
            latents = self._codec.encode_images(self._dataset.render_grids(np.array(uncached_keys)).to(self._device))
            self._latent_cache.update(zip(uncached_keys, latents, strict=True))
        return torch.stack([self._latent_cache[key] for key in keys]).unflatten(0, (_BATCH_SIZE, -1))


def train_variant(
    context: JobContext, dataset: GridDataset, variant: str, step_count: int
) -> tuple[ImageComposer | ReadoutBaseline, Codec]:
    """Return the network and its codec. The autoencoder, shared between variants, also trains for `step_count`."""
    last_stage, codec_name = VARIANTS[variant]
    device = context.device_config.device
    budget = TrainingBudget(step_count)
    channel_count = dataset.tiles_PCSS.shape[1]
    image_side = dataset.side * CELL_SIDE
    image_shape = channel_count, image_side, image_side
    checkpoint_directory = context.checkpoint_path / "grids" / f"{dataset}-{step_count}"
    torch.manual_seed(int(make_rng("grid weights").integers(1 << 32)))

    codec: Codec = PixelCodec(image_shape)
    if codec_name == "autoencoder":
        autoencoder = context.device_config.move_module(Autoencoder(channel_count, image_side))
        autoencoder_trainer = _AutoencoderTrainer(autoencoder, dataset, device)
        run_training(autoencoder_trainer, budget, 0, checkpoint_directory / "autoencoder.safetensors", "Autoencoder")
        codec = autoencoder.eval()
    latent_dim = codec.encode_images(torch.zeros(1, *image_shape, device=device)).shape[1]
    if last_stage == "decoder":
        network = ImageComposer(CLASS_COUNT, latent_dim).to(device)
    else:
        network = ReadoutBaseline(latent_dim, has_encoder=last_stage == "encoder").to(device)
    trainer = _ComposerTrainer(network, codec, dataset, device)
    run_training(trainer, budget, 0, checkpoint_directory / f"{variant}.safetensors", variant)
    return network.eval(), codec
