"""Conversion of externally trained networks to models. Only arrays and graphs are read, never code."""
