"""Overlay and preview images."""
