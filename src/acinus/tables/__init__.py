"""Readers and writers of CSV, Excel and Parquet tables."""
