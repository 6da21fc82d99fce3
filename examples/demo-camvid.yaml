# What `make demo REAL=camvid:PATH` runs: the demo in the style of the photos that score it.
name: demo
seed: 7
capture: {source: streets, count: 1000}
sample: {count: 400, strategy: match}
generate: {style: camvid, size: 512x256}
score: {preset: quick}
