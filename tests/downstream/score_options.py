"""Command-line options that make `scenemill score` fast enough for tests."""

SMALL_SCORE_OPTIONS = (
    "--preset=quick",
    "--model=fpn-14",
    "--set=width=96",
    "--set=crop=64x64",
    "--set=minibatch=4",
    "--set=realism=0",
)
