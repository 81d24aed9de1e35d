"""Statistical tests, effect sizes and metrics on plain arrays, independent of slides.

Import from the submodules: most of them load SciPy, which is slow, and `metrics` must load without it.
"""
