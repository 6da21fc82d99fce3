# A style from Cityscapes as it is downloaded, in a folder or a registered dataset named `cityscapes`. It is sized for a GPU.
#
#   scenemill run examples/cityscapes-style.yaml --out cityscapes-style
kind: style
name: cityscapes
labelled: cityscapes@train
holdout: cityscapes@val
width: 1024
minutes: 120
