"""Detection, contour tracing and measurement of nuclei."""
