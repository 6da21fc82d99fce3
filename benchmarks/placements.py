"""Whether inserted objects are plausible, measured against depth maps that the placement model does not see."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import typer

from generator.insertion.inpainting import ObjectInpainter
from generator.insertion.inserter import ObjectInserter
from generator.insertion.model import PlacementModel
from generator.insertion.placement import PlacementPredictor, PlacementRequest
from generator.insertion.scene_encoding import INSERTABLE_CLASSES
from scenemill.config.recipe import CaptureConfig
from scenemill.core.frame import Frame
from scenemill.core.label_sets import CAMVID11
from scenemill.core.seeds import make_rng
from scenemill.core.source_classes import GROUND, SOURCE_CLASSES
from workers.context import JobContext
from workers.jobs.capture.frames import open_frame_source
from workers.model_registry import STYLES

HEIGHTS_M = {"person": 1.7, "rider": 1.7, "car": 1.55}
_TOLERANCE, _MAX_COVERED_FRACTION, _DEPTH_MARGIN_M = 0.25, 0.02, 0.5
_HELD_OUT_SEED = 4242


@dataclass(frozen=True)
class InsertedObject:
    name: str
    box: tuple[slice, slice]
    visible_HW: np.ndarray


def check_plausibility(frame: Frame, inserted: InsertedObject) -> dict[str, bool]:
    rows, columns = inserted.box
    foot = rows.stop - 1, (columns.start + columns.stop) // 2
    depth, is_upright = frame.depth_HW[foot], ~np.isin(SOURCE_CLASSES, list(GROUND))
    covered_HW = inserted.visible_HW & is_upright[frame.semantic_HW] & (frame.depth_HW < depth - _DEPTH_MARGIN_M)
    checks = {
        "surface": SOURCE_CLASSES[frame.semantic_HW[foot]] in INSERTABLE_CLASSES[inserted.name],
        "height": abs((rows.stop - rows.start) * depth / frame.camera.fy / HEIGHTS_M[inserted.name] - 1) <= _TOLERANCE,
        "behind what is nearer": covered_HW.sum() <= _MAX_COVERED_FRACTION * inserted.visible_HW.sum(),
    }
    return checks | {"all three": all(checks.values())}


def move_to_random_location(
    inserted: InsertedObject, outline_HW: np.ndarray, allowed_HW: np.ndarray, rng: np.random.Generator
) -> InsertedObject:
    """The same object, unoccluded, with its base on any allowed pixel where it fits in the frame."""
    height, width = outline_HW.shape
    corners_P2 = np.argwhere(allowed_HW[height - 1 :, width // 2 :][:, : allowed_HW.shape[1] - width + 1])
    (top, left), visible_HW = rng.choice(corners_P2), np.zeros_like(inserted.visible_HW)
    visible_HW[box := np.s_[top : top + height, left : left + width]] = outline_HW
    return InsertedObject(inserted.name, box, visible_HW)


def main(source: str = "streets", count: int = 300, size: str = "480x360", seed: int = _HELD_OUT_SEED) -> None:
    context, rng, results, skipped = JobContext("cpu"), make_rng("placements", seed), defaultdict(list), 0
    inpainter = ObjectInpainter(STYLES.load_bundled("camvid"), CAMVID11, context.device_config)
    inserter, requests = (
        ObjectInserter(PlacementPredictor(PlacementModel.load(), CAMVID11), CAMVID11, inpainter, None),
        list(map(PlacementRequest, HEIGHTS_M)),
    )
    class_indices = np.uint8(list(map(CAMVID11.get_class_index, SOURCE_CLASSES)))
    for frame in open_frame_source(context, CaptureConfig(source=source, count=count, size=size), seed).iter_frames(
        range(count)
    ):
        mask_HW = class_indices[frame.semantic_HW]
        steps = inserter.insert_objects(CAMVID11.palette[mask_HW], mask_HW, requests, "neural", rng)
        skipped += not steps
        for request, step in zip(requests, steps or (), strict=False):
            inserted = InsertedObject(
                request.class_name, step.proposal.box, step.layout.regions_HW >= step.regions.start
            )
            results["placement model"].append(checks := check_plausibility(frame, inserted))
            results[f"placement model, {request.class_name}"].append(checks)
            valid_surface_HW = np.isin(SOURCE_CLASSES, INSERTABLE_CLASSES[request.class_name])[frame.semantic_HW]
            for title, allowed_HW in (
                ("random", valid_surface_HW | True),
                ("random on a fitting surface", valid_surface_HW),
            ):
                results[title].append(
                    check_plausibility(
                        frame, move_to_random_location(inserted, step.proposal.outline_HW, allowed_HW, rng)
                    )
                )
    print(f"{skipped} of {count} frames were skipped")
    for title, rows in sorted(results.items()):
        print(
            f"{title} ({len(rows)}):", ", ".join(f"{key} {np.mean([row[key] for row in rows]):.1%}" for key in rows[0])
        )


if __name__ == "__main__":
    typer.run(main)
