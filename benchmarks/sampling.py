"""`sample` over a million graphs, on SQLite and PostgreSQL. Only their counts are stored: it can read no masks."""

import os

import numpy as np
import sqlalchemy as sa
import typer

from benchmarks.runs import run_command, use_temporary_home
from devtools.servers import start_postgres
from workers.context import JobContext
from workers.store.collections import find_collection, list_captures
from workers.store.counts import RECORD_DTYPE, scan_counts
from workers.store.models import GraphRow, GraphSummaryRow

TARGET = "road=30%,sidewalk=5%,building=15%,vegetation=12%,sky=16%,car=10%,person=2%,bus=2%"
_CAPTURED_COUNT, _CHUNK_ROW_COUNT = 400, 50_000


def fill_collection(count: int) -> None:
    """Captured graphs, and then copies of their counts with each class scaled at random."""
    run_command("capture", "streets", "--collection", "many", "--count", _CAPTURED_COUNT)
    store, rng = JobContext().store, np.random.default_rng(0)
    collection = find_collection(store, "many")
    (real,), (capture,) = scan_counts(store, collection), list_captures(store, collection)
    records_by_graph = np.split(real.records_K, np.flatnonzero(np.diff(real.graph_indices_K)) + 1)
    for first in range(_CAPTURED_COUNT + 1, count + 1, _CHUNK_ROW_COUNT):
        ids = range(first, min(first + _CHUNK_ROW_COUNT, count + 1))
        lengths = np.array([len(records_by_graph[row_id % _CAPTURED_COUNT]) for row_id in ids])
        records = np.frombuffer(
            bytearray().join(records_by_graph[row_id % _CAPTURED_COUNT].tobytes() for row_id in ids), RECORD_DTYPE
        )
        pixels, starts = records["pixels"] * rng.lognormal(0, 0.3, len(records)), np.cumsum(lengths) - lengths
        records["pixels"] = pixels * (512 * 256 / np.add.reduceat(pixels, starts)).repeat(lengths)
        summaries = [
            {"graph_id": row_id, "digest": int(digest), "counts": records[start : start + length].tobytes()}
            for row_id, digest, start, length in zip(
                ids, rng.integers(1 << 60, size=len(ids)), starts, lengths, strict=True
            )
        ]
        with store.engine.begin() as connection:
            connection.execute(
                sa.insert(GraphRow).values(capture_id=capture.id, document=b""), [{"id": row_id} for row_id in ids]
            )
            connection.execute(
                sa.insert(GraphSummaryRow).values(collection_id=collection.id, frame_pixels=512 * 256), summaries
            )


def main(graphs: int = 1_000_000, count: int = 2000) -> None:
    with start_postgres() as server:
        for name, url in (("SQLite", ""), ("PostgreSQL", server.create_database())):
            with use_temporary_home():
                os.environ["SCENEMILL_DATABASE_URL"] = url
                fill_collection(graphs)
                for options in (
                    ["--strategy", "uniform"],
                    ["--strategy", "match"],
                    ["--strategy", "uniform", "--target", TARGET],
                    ["--strategy", "match", "--target", TARGET],
                    ["--strategy", "rare", "--require", "person<10m", "--unused"],
                ):
                    run = run_command("sample", "many", "--count", count, *options)
                    summary = f"{run.seconds:.1f} s, {run.peak_gb:.2f} GB, distance {run.result['distance']:.4f}"
                    print(f"{name}, {' '.join(options):.40}: {summary}", flush=True)


if __name__ == "__main__":
    typer.run(main)
