"""The `neural` back end: a U-Net trained as a conditional GAN."""
