# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""The test runner's plug-ins. Documentation/contributing.rst says how to write a test."""

pytest_plugins = ["support.fixtures", "support.selection"]
