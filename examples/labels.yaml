# A team's own label set. Put it in a dataset's folder as labels.yaml, or pass it with --labels.
name: yard
classes:
  - {name: drivable, id: 1, covers: [road, road line]}
  - {name: sidewalk, id: 2}
  - {name: structure, id: 3, covers: [building, wall, fence]}
  - {name: vegetation, id: 4}
  - {name: sky, id: 5}
  - {name: vehicle, id: 6, color: [0, 0, 142], covers: [car, truck, bus]}
  - {name: person, id: 7}
  - {name: traffic cone, id: 8}
ignore: [0, 255]
