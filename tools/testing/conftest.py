# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""The test runner's plug-ins. Documentation/contributing.rst says how to write a test."""

import signal

# A shell starts a background job with SIGINT ignored, which the commands under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGQUIT, signal.SIG_DFL)
signal.signal(signal.SIGHUP, signal.SIG_DFL)

pytest_plugins = ["support.fixtures", "support.hosts", "support.selection", "support.sim",
                  "support.slingshot", "support.workers"]
