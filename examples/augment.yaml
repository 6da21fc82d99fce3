# Real photos with two more people and a cyclist each, scored against the photos alone.
kind: augment
name: more-people
augment:
  dataset: camvid:SegNet-Tutorial/CamVid@train
  add: {person: 2, bicyclist: 1}
  count: 1000
score:
  train: camvid:SegNet-Tutorial/CamVid@train
  val: camvid:SegNet-Tutorial/CamVid@val
