"""The augment job: inserts objects into labelled real images."""

from workers.jobs.batch.kind import BatchJobKind


class AugmentJobKind(BatchJobKind):
    """Has the stages of a batch job. The recipe's `augment` section selects the pipeline, as `kind` is optional."""
