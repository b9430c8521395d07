"""Convolutions that mix channels, dense layers among them, as products of a tile of patches with all the filters."""
