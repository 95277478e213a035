"""`python -m detection` is the `minidet` command."""

from detection.cli import main

raise SystemExit(main())
