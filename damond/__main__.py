"""`python -m damond`."""

from damond.cli.main import main

main()
