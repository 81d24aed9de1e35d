"""Metrics of models against labels and raters."""
