# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""The benchmarks behind `make bench`."""
