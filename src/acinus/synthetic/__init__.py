"""Synthetic slides for the demo and the tests. They exercise the code, and prove nothing about accuracy."""

from acinus.synthetic.cohort import write_synthetic_cohort, write_synthetic_slide
from acinus.synthetic.section_generator import SYNTHETIC_CLASS_NAMES, generate_synthetic_section

__all__ = [
    "SYNTHETIC_CLASS_NAMES",
    "generate_synthetic_section",
    "write_synthetic_cohort",
    "write_synthetic_slide",
]
