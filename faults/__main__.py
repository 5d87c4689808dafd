import signal
import sys

from .command import main

# Exit by an exception, so that the tests are stopped and the copy is removed.
for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
    signal.signal(number, lambda received, _: sys.exit(128 + received))
sys.exit(main())
