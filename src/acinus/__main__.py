"""The entry point of `python -m acinus`."""

from acinus.cli import main

raise SystemExit(main())
