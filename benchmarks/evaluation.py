"""`evaluate` against cityscapesscripts, on CamVid's masks enlarged to Cityscapes' size and layout."""

import typer

from benchmarks.runs import CAMVID, run_command, run_python, use_temporary_home
from scenemill.batches.directory_layout import make_id_tables
from scenemill.core.images import encode_png, resize_mask
from scenemill.core.size import Size
from scenemill.datasets import open_dataset

_OFFICIAL_SCRIPT = """
import glob, json, sys
from cityscapesscripts.evaluation import evalPixelLevelSemanticLabeling as official
vars(official.args).update(evalInstLevelScore=False, evalPixelAccuracy=False, quiet=True, exportFile=sys.argv[1] + "/r")
files = (sorted(glob.glob(f"{sys.argv[1]}/{directory}/*.png")) for directory in ("predicted", "gtFine/val"))
sys.stdout, out = sys.stderr, sys.stdout
print(json.dumps({"miou": 100 * official.evaluateImgLists(*files, official.args)["averageScoreClasses"]}), file=out)
"""


def main(count: int = 200) -> None:
    images = open_dataset(CAMVID, "train")
    with use_temporary_home() as root:
        for index in range(count):
            true_mask, predicted = (images.read_sample((index + offset) % len(images))[1] for offset in (0, 1))
            name = f"city_000000_{index:06d}"
            files = {f"gtFine/val/{name}_gtFine_labelIds": true_mask, f"predicted/{name}": predicted}
            for path, mask in (files | {f"leftImg8bit/val/{name}_leftImg8bit": true_mask}).items():
                (file := root / f"{path}.png").parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(encode_png(resize_mask(make_id_tables(images.labels)[0][mask], Size(2048, 1024))))
        our_run, official_run = (
            run_command("evaluate", root / "predicted", root, "--ids", "label"),
            run_python(_OFFICIAL_SCRIPT, root),
        )
    assert abs(our_run.result["miou"] - official_run.result["miou"]) < 1e-6
    print(f"evaluate, {count} masks: {our_run.seconds:.1f} s, peak {our_run.peak_gb:.2f} GB;", end=" ")
    print(f"cityscapesscripts {official_run.seconds:.1f} s", flush=True)


if __name__ == "__main__":
    typer.run(main)
