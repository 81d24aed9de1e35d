"""Class map tiles, storage, edits, sections and areas."""
