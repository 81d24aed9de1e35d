"""The HTTP handlers, with one module for each topic. `apps` assembles them."""
