"""The local server behind `acinus view`.

`routes` holds the HTTP handlers, `schemas` their JSON models, `jobs` the work that runs in other processes,
and `static` the pages. The other modules read and change the project's files.
"""
