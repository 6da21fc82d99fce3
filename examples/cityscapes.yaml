# A batch in the style of cityscapes-style.yaml, scored in 19 classes.
#
#   scenemill run examples/cityscapes.yaml --out cityscapes-batch
name: cityscapes
capture: {source: streets, count: 4500, mix: {person: 3, bicycle: 3, sign: 4, pole: 3}}
sample: {count: 3000, strategy: rare}
generate: {style: cityscapes, size: 1024x512}
score: {train: cityscapes@train, val: cityscapes@val, width: 1024, crop: 512x512, steps: 20000}
