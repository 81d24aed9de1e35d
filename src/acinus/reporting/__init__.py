"""The report of a cohort: an HTML page, with its figures, tables and methods paragraph.

`builder.write_report` is the entry point. The content comes from the sections that `sections` lists.
"""
