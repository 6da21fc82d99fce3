"""The pipeline that combines the samples of the chosen remedies into one batch."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

from scenemill.batches.manifest import BatchPlan, GeneratorOptions, StyleOrigin
from scenemill.batches.samples import Sample, make_sample_name
from scenemill.core.labels import LabelSet
from scenemill.core.schema import compute_digest
from scenemill.core.size import Size
from workers.jobs.batch.generation import store_plan, store_shard
from workers.jobs.batch.pipeline import BatchPipeline
from workers.jobs.improve.remedies import REAL_IMAGE_REMEDIES
from workers.store.models import SelectionRow
from workers.store.selections import add_selection


@dataclass(frozen=True)
class BatchPart:
    """The samples that one remedy can supply."""

    digest: str
    count: int
    size: Size
    licence: str


def interleave_parts(available_counts: Mapping[str, int], weights: Mapping[str, float]) -> Iterator[str]:
    """Yield the part of each sample. Any prefix has the parts in proportion to `weights`, while their samples last."""
    positions = [(offset / weights[name], name) for name, count in available_counts.items() for offset in range(count)]
    return (name for _, name in sorted(positions))


class CombinedPipeline(BatchPipeline):
    @cached_property
    def labels(self) -> LabelSet:
        assert self.recipe.improve
        return self.context.open_dataset(self.recipe.improve.dataset, "train").labels

    def create_selection(self, collections: list[str]) -> SelectionRow:
        """The selection has no graphs, because those belong to the parts."""
        assert self.recipe.improve
        return add_selection(self.context.store, None, [], self.recipe.improve.count, {"collections": []})

    def plan_combination(
        self, selection: SelectionRow, parts: Mapping[str, BatchPart], weights: Mapping[str, float]
    ) -> BatchPlan:
        part_names = interleave_parts({name: part.count for name, part in parts.items()}, weights)
        counts = Counter(islice(part_names, selection.count))
        licences = [licence for name in counts for licence in parts[name].licence.split("; and ")]
        style = self.style
        licence = "; and ".join(dict.fromkeys(licences))
        style_origin = StyleOrigin(name=style.card.name, digest=style.digest, licence=licence)
        return store_plan(
            self.context,
            self.recipe,
            selection,
            style,
            None,
            StyleOrigin.from_licence(licence) if counts.keys() <= REAL_IMAGE_REMEDIES else style_origin,
            labels=self.labels,
            generator_options=GeneratorOptions(
                backend="combined", image_format=self.recipe.generate.lossy_image_format
            ),
            parts=dict(counts),
            selection=compute_digest([parts[name].digest for name in counts]),
            count=counts.total(),
            size=next(iter(parts.values())).size,
        )

    def store_combination(self, plan: BatchPlan, samples_by_part: Mapping[str, Iterator[Sample]]) -> None:
        assert plan.parts
        part_names = interleave_parts(plan.parts, plan.parts)

        def rename_sample(index: int) -> Sample:
            sample = next(samples_by_part[next(part_names)])
            name = make_sample_name(plan.batch_id, index, sample.record.source)
            return replace(sample, record=sample.record.model_copy(update={"name": name, "index": index}))

        for shard_index, indices in enumerate(plan.shards):
            samples = map(rename_sample, indices)
            store_shard(self.context.store, plan, shard_index, lambda _, samples=samples: samples)  # type: ignore[misc]
            for _ in samples:  # A shard that is already stored does not consume its samples.
                pass
