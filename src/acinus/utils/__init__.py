"""Filesystem, hashing, serialization, name and concurrency helpers."""
