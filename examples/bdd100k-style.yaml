# A style from BDD100K as it is downloaded, in a folder or a registered dataset named `bdd100k`. It is sized for a GPU.
#
#   scenemill run examples/bdd100k-style.yaml --out bdd100k-style
kind: style
name: bdd100k
labelled: bdd100k@train
unlabelled: bdd100k@train    # images/100k if you have it. Their labels give each photo's time of day.
conditions: timeofday
holdout: bdd100k@val
width: 1024
minutes: 120
