"""A study's results joined to a sample sheet: animals, their groups, their measures and the tests of those.

`assembly.build_cohort` is the entry point. This file imports nothing, so that the modules that do not need
pandas (`factors`, `name_lists`, `result_selection` and `sample_sheet`) load quickly.
"""
