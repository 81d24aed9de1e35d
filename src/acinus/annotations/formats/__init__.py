"""One reader for each annotation file format.

To add a format, write a function from a path to an `AnnotationFile`, as in `imagej.py`, and add a row to
`registry.ANNOTATION_FORMATS`. A reader keeps the file's coordinates, and may raise ValueError for invalid
content: the registry converts both.
"""
