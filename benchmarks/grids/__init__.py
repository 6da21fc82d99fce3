"""The Grid-MNIST and Grid-CIFAR10 experiments of "Transforming Image Generation from Scene Graphs"."""
