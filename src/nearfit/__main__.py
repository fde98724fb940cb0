"""`python -m nearfit`"""

from nearfit.cli.main import main

main()
