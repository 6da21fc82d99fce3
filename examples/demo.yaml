# What `make demo` runs. With no `val`, the score is a self-check; `run --val` and `--train` add real photos.
name: demo
seed: 7
capture: {source: streets, count: 1000}
sample: {count: 400, strategy: match}
generate: {style: bdd100k}
score: {preset: quick}
