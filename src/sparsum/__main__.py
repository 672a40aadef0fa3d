"""`python -m sparsum`."""

import sys

from sparsum.cli import main

sys.exit(main())
