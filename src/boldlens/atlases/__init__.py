"""Atlases: the keys, names and geometry of brain regions."""
