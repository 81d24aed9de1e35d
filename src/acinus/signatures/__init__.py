"""Signatures: classifiers that predict a lesion's diagnosis from the features of its nuclei.

`fitting` and `prediction` are the entry points, and `records` defines the stored format.
"""
