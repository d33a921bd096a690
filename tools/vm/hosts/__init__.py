# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""One cluster on several hosts: `--hosts`.

The cxivm that the user starts is the *head*. It reaches each host once, through the launcher, and
`check` runs there. Then the same command line runs in that host's sandbox as a `worker`, which
starts what the head asks for: the daemon of the head's mpirun, and guests. All of it ends with the
worker, and the worker ends with its `channel` to the head.
"""
