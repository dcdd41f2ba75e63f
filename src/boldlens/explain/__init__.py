"""Attribute the predictions of a fitted model to regions."""
