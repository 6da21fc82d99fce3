"""The object bank: whole, single people and vehicles, found in labelled real images by a pretrained detector."""
