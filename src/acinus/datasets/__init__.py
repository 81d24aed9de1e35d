"""Labeled data and its splits for training and evaluation."""
