"""From scene graphs to encoded samples, with any image generator back end."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import batched

import numpy as np

from generator.backends.base import GeneratedImage, GenerationRequest, ImageGenerator, SampleSeed
from generator.backends.registry import choose_backend, create_backend
from generator.layout.model import LayoutModel
from generator.layout.sampling import MAX_ATTEMPTS, LayoutSampler
from generator.object_labels import count_source_pixels, describe_objects
from generator.style.consistency_filter import THRESHOLDS_KEY, ConsistencyFilter, FilterResult
from generator.style.style import Style
from scenemill.batches.manifest import GeneratorOptions
from scenemill.batches.samples import Sample, encode_sample
from scenemill.config.generation import LayoutKind
from scenemill.core.graph import PackedGraph, SceneGraph
from scenemill.core.seeds import sample_low_discrepancy
from scenemill.core.size import Size
from scenemill.errors import JobError
from scenemill.runtime.parallel import THREAD_COUNT, map_with_prefetch
from scenemill.training.checkpoint import load_weights
from scenemill.training.device import DeviceConfig, MicroBatcher, partition_torch_threads
from scenemill.training.small_segmenter import SmallSegmenter

MIN_AGREEMENT = 0.8

IndexedGraph = tuple[int, str, SceneGraph]
"""The sample's index in its batch, the graph's id, and the graph."""


@dataclass(frozen=True)
class _Scene:
    """The input of one attempt at a sample."""

    graph: SceneGraph
    """With masks."""
    is_predicted: bool
    request: GenerationRequest
    backend: str


class SampleGenerator:
    def __init__(
        self,
        style: Style,
        options: GeneratorOptions,
        device_config: DeviceConfig,
        layout_model: LayoutModel | None = None,
        layout_kind: LayoutKind = "exact",
    ) -> None:
        """Without `layout_model`, every graph must have masks."""
        self._style = style
        self._options = options
        self._device_config = device_config
        self._layouts = LayoutSampler(layout_model, layout_kind, style.card.get_class_index, options.filters or [])
        self._backend = create_backend(options.backend, style, device_config)
        self._micro_batcher = MicroBatcher()
        self._filter = None
        if options.check:
            network = load_weights(SmallSegmenter(len(style.card.labels)), style.filter_weights)
            self._filter = ConsistencyFilter(network, style.card.labels, device_config)

    def generate_samples(
        self, batch_id: str, graphs: Iterable[tuple[int, PackedGraph]], size: Size, seed: int
    ) -> Iterator[Sample]:
        indexed_graphs = ((index, graph.id, graph.unpack()) for index, graph in graphs)
        return self.generate_from_graphs(batch_id, indexed_graphs, size, seed, predict_layouts=True)

    def predict_layout(self, graph: SceneGraph, size: Size, seed: int, index: int) -> SceneGraph:
        return self._layouts.predict_masks(graph, size, seed, index)

    def generate_from_graphs(
        self, batch_id: str, graphs: Iterable[IndexedGraph], size: Size, seed: int, predict_layouts: bool = False
    ) -> Iterator[Sample]:
        """Process minibatches in several threads, and yield the samples in order."""
        card = self._style.card

        def prepare_scene(indexed_graph: IndexedGraph, attempt: int = 0) -> _Scene:
            index, graph_id, graph = indexed_graph
            if predict_layouts:
                sample_layout = partial(self._layouts.sample_layout, graph, size, seed, index)
                # Sampling verified only the first attempt's layout.
                sampled = sample_layout(attempt) or sample_layout(0)
            else:
                sampled = self._layouts.use_own_masks(graph, size)
            if not sampled:
                raise JobError(f"no predicted layout of graph {graph_id} meets `require`; use another seed")
            graph, layout, is_predicted = sampled
            condition = self._choose_condition(seed, index)
            condition_index = list(card.conditions or ()).index(condition) if condition else None
            request = GenerationRequest(layout, SampleSeed(seed, index, attempt), condition_index, graph=graph)
            return _Scene(graph, is_predicted, request, choose_backend(self._options.backend, seed, index))

        def make_sample(indexed_graph: IndexedGraph, scene: _Scene, generated: GeneratedImage) -> Sample:
            index, graph_id, input_graph = indexed_graph
            scene, generated = self._enforce_filters(scene, generated)
            agreement = None
            if self._filter:
                # Retries use the same graph, so that they never change the class distribution of a batch.
                scene, result = self._filter_and_retry(scene, generated, partial(prepare_scene, indexed_graph))
                generated, agreement = result.generated, result.agreement
            graph = scene.graph
            camera = graph.camera.fit_to_size(graph.size, size) if graph.camera and graph.size else None
            is_redrawn = scene.is_predicted and self._layouts.kind == "predicted"
            captured_ids = {node.id for node in input_graph.nodes if node.region and not is_redrawn}
            return encode_sample(
                batch_id,
                index,
                generated.image_HW3,
                generated.layout,
                card.labels,
                describe_objects(graph, captured_ids, generated.layout, camera, card.get_class_index),
                image_format=self._options.image_format or "png",
                retry_index=scene.request.seed.attempt,
                agreement=agreement,
                source_pixels=count_source_pixels(graph, generated.layout, card.labels),
                graph=graph_id,
                camera=camera,
                image_hash=graph.image_hash,
                backend=scene.backend,
                condition=self._choose_condition(seed, index),
            )

        def process_minibatch(minibatch: tuple[IndexedGraph, ...]) -> list[Sample]:
            scenes = [prepare_scene(indexed_graph) for indexed_graph in minibatch]
            images = self._generate_images([scene.request for scene in scenes])
            return [make_sample(*arguments) for arguments in zip(minibatch, scenes, images, strict=True)]

        minibatches = batched(graphs, self._backend.get_minibatch_size(size))
        with partition_torch_threads(THREAD_COUNT):
            for samples in map_with_prefetch(process_minibatch, minibatches, prefetch_count=THREAD_COUNT + 2):
                yield from samples

    def _enforce_filters(self, scene: _Scene, generated: GeneratedImage) -> tuple[_Scene, GeneratedImage]:
        """If the output's outlines violate a filter, use `neural`, and then also omit the ego vehicle.

        That leaves the outlines of the request's layout, which meet the filters.
        """
        fallbacks = [] if scene.backend == "neural" else [scene.request]
        for request in (*fallbacks, replace(scene.request, has_ego_vehicle=False)):
            if self._layouts.passes_filters(scene.graph, generated.layout):
                break
            (generated,) = self._neural_backend.generate_images([request]).to_images()
            scene = replace(scene, request=request, backend="neural")
        return scene, generated

    def _generate_images(self, requests: list[GenerationRequest]) -> list[GeneratedImage]:
        def generate_micro_batches(slices: list[slice]) -> list[GeneratedImage]:
            return [
                image for indices in slices for image in self._backend.generate_images(requests[indices]).to_images()
            ]

        return self._micro_batcher.run_with_retry(len(requests), generate_micro_batches)

    def _filter_and_retry(
        self, first_scene: _Scene, first_image: GeneratedImage, prepare_scene: Callable[[int], _Scene]
    ) -> tuple[_Scene, FilterResult]:
        """Regenerate while the agreement is below `MIN_AGREEMENT`. Return the best attempt's scene and result."""
        scenes, results = [first_scene], [self._filter_labels(first_image)]
        while results[-1].agreement.score < MIN_AGREEMENT and len(results) < MAX_ATTEMPTS:
            scene = prepare_scene(len(results))
            scene, image = self._enforce_filters(scene, *self._generate_images([scene.request]))
            scenes.append(scene)
            results.append(self._filter_labels(image))
        best_index = int(np.argmax([result.agreement.score for result in results]))
        best = results[best_index]
        agreement = best.agreement.model_copy(update={"attempts": len(results)})
        return scenes[best_index], FilterResult(best.generated, agreement)

    def _filter_labels(self, generated: GeneratedImage) -> FilterResult:
        assert self._filter
        card = self._style.card
        frequencies_C = np.array([card.class_frequencies[name] for name in card.labels.names])
        # Like rare classes, those that a filter counts retain their labels.
        filtered_classes = [name for resolved in self._layouts.filters for name in resolved.classes]
        frequencies_C[np.isin(np.arange(len(card.labels)), list(map(card.get_class_index, filtered_classes)))] = 0
        return self._filter.filter_labels(generated, self._style.filter_weights[THRESHOLDS_KEY], frequencies_C)

    def _choose_condition(self, seed: int, index: int) -> str | None:
        """Low-discrepancy sampling brings even a small batch close to the requested fractions."""
        fractions = self._options.conditions
        if not fractions:
            return None
        # The first coordinate selects the back end; see `choose_backend`.
        _, quantile = sample_low_discrepancy("choices", seed, index)
        # A database may return the keys of a plan in a different order.
        names = sorted(fractions)
        cumulative = np.cumsum([fractions[name] for name in names])
        return names[np.searchsorted(cumulative, quantile * cumulative[-1], side="right")]

    @cached_property
    def _neural_backend(self) -> ImageGenerator:
        return create_backend("neural", self._style, self._device_config)
