"""The jobs that segment a slide, import a class map and correct one."""
