# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""Sphinx's settings for the manual."""

project = "cxiverbs"
html_show_copyright = False
highlight_language = "none"
