"""The `exemplars` back end: patches of real images composited over the output of the U-Net."""
