# A batch in the style of bdd100k-style.yaml, scored in 19 classes.
#
#   scenemill run examples/bdd100k.yaml --out bdd100k-batch
name: bdd100k
capture: {source: streets, count: 4500, mix: {person: 3, bicycle: 3, sign: 4, pole: 3}}
sample: {count: 3000, strategy: rare}
generate: {style: bdd100k, size: 1024x576}
score: {train: bdd100k@train, val: bdd100k@val, width: 1024, crop: 512x512, steps: 20000}
