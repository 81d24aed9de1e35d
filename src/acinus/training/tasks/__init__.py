"""The kinds of model that can be trained: `pixels`, `patches` and `nuclei`.

Each module implements `base.TrainingTask`, and `selection.select_task` picks one from the settings.
"""
