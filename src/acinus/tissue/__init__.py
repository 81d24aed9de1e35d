"""Tissue detection and white point estimation."""

from acinus.tissue.detection import TissueMask, detect_tissue, detect_tissue_in_class_map
from acinus.tissue.white_point import WhitePoint

__all__ = ["TissueMask", "WhitePoint", "detect_tissue", "detect_tissue_in_class_map"]
