"""The JSON that the pages and the server exchange.

`scripts/generate_viewer_types.py` turns these models into the pages' TypeScript declarations.
"""
