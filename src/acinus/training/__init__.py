"""Model training. This is the only package that uses PyTorch.

`driver.train_model` runs the sequence that every model shares. It delegates to one of the `tasks` (pixels,
patches or nuclei), which fits one of the `learners` to batches from one of the `samplers`. Neural learners
optimize one of the `networks`.
"""
